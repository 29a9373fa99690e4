import socket

import pytest
import requests


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def client():
    session = requests.Session()
    session.trust_env = False  # No proxy.
    session.headers["Connection"] = "close"  # Triton waits for open connections before it exits.
    return session
