"""10,000 tools and a million records: every page, the rate of calls, and verification."""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import time

import httpx2

from benchmarks.load import alternate, milliseconds
from benchmarks.site import ADD, PASSWORD, POLICY, TOOLCRIB, Site

PAGES = """
/ /?period=hour /?period=month /status /tools /tools?q=ab /tools?q=nothing /tools?kind=sql /tools?role=bench
/tools?state=draft /tools?tag=none /tools?page=190 /tools/add /tools/add?period=month /tools/add/edit
/tools/add/versions
/tools/add/policy /new-tool /import /definitions /playground /connections /approvals /keys /callers /roles /matrix
/explain?tool=add /account /changes /calls /calls?tool=add /calls?caller=app-0 /calls?caller=app-20 /calls?outcome=error
/calls?outcome=timeout /calls?user_id=user-7 /calls?session_id=session-7 /calls?request_id=none
/calls?tool=add&outcome=error /calls?tool=add&caller=nobody /calls?caller=app-0&outcome=timeout
/calls?until={yesterday}&outcome=error /calls?before={call} /calls/{call}
""".split()  # noqa: SIM905
ALL_PERMISSIONS = ["edit_tools", "set_policy", "approve", "read_audit", "manage_connections", "manage_access"]


def time_pages(site: Site, name: str) -> None:
    call = site.api.get("/calls", params={"tool": "add"}).json()["results"][0]["id"]
    yesterday = time.strftime("%Y-%m-%d", time.gmtime(time.time() - 86400))
    with httpx2.Client(base_url=site.url, trust_env=False, timeout=120) as browser:
        browser.get("/sign-in")
        token = browser.cookies["toolcrib_csrf"]
        browser.post("/sign-in", data={"username": name, "password": PASSWORD, "csrfmiddlewaretoken": token})
        times = {}
        for page in PAGES:
            path = page.format(call=call, yesterday=yesterday)
            times[page] = statistics.median(
                milliseconds(functools.partial(browser.get, path)) for _ in range(5)
            )
    print(f"{len(times)} pages as {name}: median {statistics.median(times.values()):.0f} ms. The slowest:")
    for page in sorted(times, key=lambda page: times[page], reverse=True)[:6]:
        print(f"  {times[page]:6.0f} ms  {page}")


def time_verification(site: Site) -> None:
    began = time.monotonic()
    with subprocess.Popen(
        [*TOOLCRIB, "audit", "verify"], env=site.environment, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("The log did not verify.")
    print(f"audit verify: {time.monotonic() - began:.0f} s, {usage.ru_maxrss / 1024:.0f} MB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        small, large = Site(stack), Site(stack)
        for site, tools in ((small, 10), (large, 10_000)):
            site.put("/roles/team", {"permissions": ALL_PERMISSIONS})
            site.put("/tools/add", ADD | POLICY | {"owner": "team"})
            site.seed("tools", tools)
        large.put("/callers/lead", {"roles": ["team"], "password": PASSWORD})
        large.seed("records", options.records)
        large.api.post("/tools/add/invoke", json={"arguments": {"a": 1, "b": 1}}).raise_for_status()
        time_verification(large)
        for name in ("admin", "lead"):
            time_pages(large, name)
        targets = [small.rest("10 tools", "add"), large.rest("10,000 tools", "add")]
        few, many = alternate(targets, rounds=21, seconds=2).values()
        print(
            f"Calls: {many.per_second:.0f} a second, against {few.per_second:.0f} with 10 tools and no records: ",
            end="",
        )
        print(f"{many.per_second / few.per_second:.2f}")


if __name__ == "__main__":
    main()
