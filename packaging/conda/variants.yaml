# In a feedstock, conda-forge's own pinning gives these.
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
