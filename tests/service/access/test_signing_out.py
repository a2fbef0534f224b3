"""What a browser still has after signing out."""

import pytest

from tests.service.pages.test_browser import driver, tab  # noqa: F401
from tests.serving import until


@pytest.mark.browser
@pytest.mark.slow
def test_neither_going_back_nor_the_cache_shows_a_job(tab, passed):  # noqa: F811
    paths = [f"/jobs/{passed.id}", f"/jobs/{passed.id}?format=text", f"/jobs/{passed.id}/log"]
    tab.open("/")
    for path in [*paths, f"/ui/jobs/{passed.id}"]:
        tab.driver.get(tab.server.url + path)
    tab.click("Sign out")
    until(lambda: tab.texts("[name=token]"), 20)
    for path in paths:
        assert tab.value(f"fetch('{path}', {{cache: 'force-cache'}}).then(reply => reply.status)") == 401
    tab.driver.back()
    until(lambda: tab.texts("[name=token]"), 20)
    for _ in paths:
        tab.driver.back()
        tab.wait_for("body", "Authorization: Bearer TOKEN")
