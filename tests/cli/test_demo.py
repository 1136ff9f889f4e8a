import re
import subprocess
import urllib.request

from tests.harness.daemon import PROGRAM


def test_demo_delivers_one_ham_and_one_spam():
    output = subprocess.run([*PROGRAM, "demo", "--once"], capture_output=True, text=True, check=True).stdout
    assert re.findall(r"X-Spam-Status: (\w+)", output) == ["No", "Yes"]


def test_demo_prints_a_link_to_a_console_with_sample_traffic():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    with subprocess.Popen([*PROGRAM, "demo"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as demo:
        try:
            link = next(line.strip() for line in demo.stdout if "/login?token=" in line)
            with opener.open(link, timeout=60) as overview, opener.open(f"{overview.url}quarantine") as quarantine:
                assert b"Mail per day" in overview.read()
                assert quarantine.read().count(b'name="id"') > 10
        finally:
            demo.terminate()
    assert demo.returncode == 0
