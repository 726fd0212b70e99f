"""Leaves out the cases marked `full`, unless --full is given."""


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="every case on every stack and rail")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        return config.getoption("full") or not item.get_closest_marker("full")

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
