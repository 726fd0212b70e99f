//! The address vector: the application's numbers for its peers. Tables and maps are the same here.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    ffi::{CString, c_char, c_int},
    ptr,
};

use prepost::Address;

use crate::{
    c::{array, give, give_text, table, unsupported},
    domain::Domain,
    endpoint::Endpoints,
    errno::{Errno, Result},
    object::{Kind, Shared, calls},
    sys::*,
};

pub struct AddressVector {
    pub domain: Shared<Domain>,
    pub endpoints: Endpoints,
    addresses: RefCell<Vec<Option<Address>>>,
    /// Numbers that were removed. A table gives out the lowest that is free.
    free: RefCell<BTreeSet<usize>>,
}

impl AddressVector {
    pub fn new(domain: Shared<Domain>, attributes: &mut fi_av_attr) -> Result<Self> {
        let plain = attributes.name.is_null() && attributes.flags & !FI_SYMMETRIC == 0;
        Errno::UNSUPPORTED.unless(plain)?;
        if attributes.type_ == FI_AV_UNSPEC {
            attributes.type_ = FI_AV_TABLE;
        }
        let (endpoints, addresses, free) = Default::default();
        Ok(Self { domain, endpoints, addresses, free })
    }

    /// Calls `learn` with each number in use, and its address.
    pub fn for_each(&self, mut learn: impl FnMut(usize, &Address) -> Result<()>) -> Result<()> {
        let addresses = self.addresses.borrow();
        let mut known = addresses.iter().enumerate().filter_map(|(n, a)| Some((n, a.as_ref()?)));
        known.try_for_each(|(number, address)| learn(number, address))
    }

    fn insert(&self, bytes: &[u8]) -> Result<fi_addr_t> {
        let address = Address::from_bytes(bytes)?;
        let (mut addresses, mut free) = (self.addresses.borrow_mut(), self.free.borrow_mut());
        let number = free.first().copied().unwrap_or(addresses.len());
        self.endpoints.try_each(|endpoint| endpoint.learn(number, &address))?;
        if !free.remove(&number) {
            addresses.push(None);
        }
        addresses[number] = Some(address);
        Ok(number as fi_addr_t)
    }

    fn remove(&self, number: fi_addr_t) -> Result<()> {
        let number = number as usize;
        self.addresses.borrow_mut().get_mut(number).and_then(Option::take).ok_or(Errno::INVALID)?;
        self.free.borrow_mut().insert(number);
        self.endpoints.each(|endpoint| endpoint.forget(number));
        Ok(())
    }
}

impl Kind for AddressVector {
    type Handle = fid_av;
    const CLASS: u32 = FI_CLASS_AV;

    fn handle(&self, fid: fid) -> fid_av {
        fid_av { fid, ops: table(&CALLS) }
    }

    fn close(vector: &Shared<Self>) -> Result<()> {
        vector.endpoints.require_none()
    }
}

#[allow(clippy::needless_update)]
static CALLS: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert: Some(insert),
    insertsvc: unsupported(),
    insertsym: unsupported(),
    remove: Some(remove),
    lookup: Some(look_up),
    straddr: Some(show),
    av_set: unsupported(),
    // SAFETY: it is such a table.
    ..unsafe { crate::c::later_calls() }
};

calls! {
    AddressVector, fid_av;

    fn insert(
        vector, addresses: Input, count: usize, numbers: *mut fi_addr_t, flags: u64, errors: Opaque,
    ) -> c_int {
        Errno::BAD_FLAGS.unless(flags & !(FI_MORE | FI_SYNC_ERR) == 0)?;
        let mut inserted = 0;
        for (i, bytes) in array(addresses.cast::<[u8; Address::LEN]>(), count).iter().enumerate() {
            let result = vector.insert(bytes);
            inserted += usize::from(result.is_ok());
            if !numbers.is_null() {
                numbers.add(i).write(result.unwrap_or(NO_ADDRESS));
            }
            if flags & FI_SYNC_ERR != 0 {
                errors.cast::<c_int>().add(i).write(result.err().map_or(0, |Errno(code)| code));
            }
        }
        Ok(inserted)
    }

    fn remove(vector, numbers: *mut fi_addr_t, count: usize, flags: u64) -> c_int {
        Errno::BAD_FLAGS.unless(flags == 0)?;
        array(numbers, count).iter().try_for_each(|&number| vector.remove(number))
    }

    fn look_up(vector, number: fi_addr_t, buffer: Opaque, room: *mut usize) -> c_int {
        let address = vector.addresses.borrow().get(number as usize).copied().flatten();
        give(address.ok_or(Errno::INVALID)?.as_bytes(), buffer, &mut *room);
        Ok(())
    }
}

unsafe extern "C" fn show(
    _: *mut fid_av,
    address: Input,
    buffer: *mut c_char,
    room: *mut usize,
) -> *const c_char {
    // SAFETY: the arguments are those of `fi_av_straddr(3)`.
    unsafe {
        let address = Address::from_bytes(array(address.cast(), Address::LEN)).ok();
        let Some(text) = address.and_then(|address| CString::new(address.to_string()).ok()) else {
            return ptr::null();
        };
        give_text(text.as_ptr(), buffer, room.replace(text.count_bytes() + 1));
        buffer
    }
}
