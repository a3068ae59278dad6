from tests.providers.contract import DriverContract


class TestGcp(DriverContract):
    pass
