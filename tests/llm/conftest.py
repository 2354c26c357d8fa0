from tests.support.model_server import model_server  # noqa: F401
