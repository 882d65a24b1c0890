import time

import pytest

from compileci.github.client import Client, GitHubError
from stand_in import API, TOKEN

COMMENTS = "/issues/7/comments"


@pytest.fixture
def waits():
    return []


@pytest.fixture
def client(github, waits):
    return Client(f"{github.origin}/api/v3/", "octo/lib", TOKEN, waits.append)


def test_the_stand_in_notices_a_request_that_github_would_not_take(client, github):
    client.get(COMMENTS, author="me")
    client.send("PATCH", "/issues/comments/" + str(github.add_comment("x")["id"]), {"user": None})
    assert github.violations == [
        "no parameter author",
        "$: 'body' is a required property",
        "no field user",
    ]
    github.violations.clear()


def test_every_page_is_read_but_none_on_another_host(client, github):
    for number in range(205):
        github.add_comment(str(number))
    assert [comment["body"] for comment in client.paginate(COMMENTS)] == list(map(str, range(205)))
    github.faults = [("GET", 200, {"Link": f'<{github.storage}/x>; rel="next"'}, "", False)]
    with pytest.raises(GitHubError, match="another host"):
        list(client.paginate(COMMENTS))


def test_rate_limits_are_waited_out_as_documented(client, github, waits):
    reset = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 300}
    github.faults = [
        ("GET", 403, {}, "You have exceeded a secondary rate limit", False),
        ("GET", 429, {}, "", False),
        ("GET", 403, {"retry-after": 7, **reset}, "", False),
        ("GET", 403, reset, "", False),
    ]
    assert client.get(COMMENTS) == []
    assert waits == [60, 120, 7, pytest.approx(300, abs=30)]


def test_waiting_is_bounded(client, github, waits):
    github.faults = [("GET", 429, {"retry-after": 1}, "", False)] * 9
    with pytest.raises(GitHubError, match="429"):
        client.get(COMMENTS)
    assert len(waits) == 4


def test_a_lack_of_permission_is_final_and_does_not_show_the_token(client, github):
    github.faults = [("GET", 403, {}, f"Resource not accessible with {TOKEN}", False)]
    with pytest.raises(GitHubError, match=r"Resource not accessible with \*\*\*"):
        client.get(COMMENTS)
    assert len(github.requests) == 1


def test_a_server_error_is_retried_for_a_read_but_not_for_a_post(client, github):
    github.faults = [("GET", 502, {}, "", False), ("POST", 502, {}, "", True)]
    assert client.get(COMMENTS) == []
    with pytest.raises(GitHubError, match="502"):
        client.send("POST", COMMENTS, {"body": "x"})
    assert len(github.comments) == 1


def test_a_renamed_repository_is_followed_unless_that_would_lose_the_write(client, github):
    moved = {"Location": github.origin + API + COMMENTS}
    github.faults = [("POST", 307, moved, "", False), ("POST", 301, moved, "", False)]
    github.faults.insert(1, ("GET", 301, moved, "", False))
    assert client.send("POST", COMMENTS, {"body": "x"})["body"] == "x"
    assert len(client.get(COMMENTS)) == 1
    with pytest.raises(GitHubError, match="redirected to a GET"):
        client.send("POST", COMMENTS, {"body": "y"})
