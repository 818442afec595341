import pytest
from fastapi import Request
from fastapi.testclient import TestClient
from support import write

from glyphline.web.app import check_token, new_app


@pytest.mark.parametrize(
    ("query", "header", "status"),
    [
        ("", b"Bearer secret", 200),
        ("", b"bearer secret", 200),
        ("?token=secret", b"", 200),
        ("", b"", 401),
        ("", b"Basic secret", 401),
        ("", b"Bearer secre", 401),
        ("", b"Bearer s\xe9cret", 401),
        ("?token=%C3%A9", b"", 401),
    ],
)
def test_only_the_token_gets_in(query, header, status):
    app = new_app(write("pages/index.html", "").parent, 100)

    @app.get("/private")
    def private(request: Request, token: str = ""):
        check_token(request, "secret", "Send the token.", in_address=token)

    client = TestClient(app, "http://127.0.0.1")
    answer = client.get(f"/private{query}", headers={"Authorization": header})
    assert answer.status_code == status
    assert status == 200 or answer.json() == {"error": "Send the token."}
