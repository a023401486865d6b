"""The command line does not speak of HTTP."""


def test_a_wrong_key_or_request_is_refused_without_a_word_of_headers_or_bodies(installation):
    installation.dev()
    refusals = [
        installation.run("approvals", "approve", "apr_1", "--key", "wrong").stderr,
        installation.run("approvals", "ask", "[]", "--key", "wrong").stderr,
    ]
    assert refusals == [
        "ekbaar: --key: is not a key, or has been revoked\n",
        "ekbaar: the request: must be an object\n",
    ]
