"""Opens reports in headless Chromium, which is left no network but its driver's loopback socket."""

import os
import re
import shutil
import unittest

from launch import LaunchTest

ARGUMENTS = [
    "--headless=new",
    "--no-sandbox",  # it has none as root
    "--disable-dev-shm-usage",
    "--window-size=1280,900",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def start_chromium():
    try:
        from selenium import webdriver
        from selenium.webdriver.chrome.service import Service

        if not (driver := shutil.which("chromedriver")):
            raise ImportError("chromedriver is not on PATH")
    except ImportError as error:
        if "RANKBENCH_REQUIRE_BROWSER" in os.environ:
            raise
        raise unittest.SkipTest("install chromium, chromium-driver, python3-selenium and poppler-utils") from error
    options = webdriver.ChromeOptions()
    options.ignore_local_proxy_environment_variables()
    for argument in ARGUMENTS:
        options.add_argument(argument)
    return webdriver.Chrome(service=Service(driver), options=options)


class PageTest(LaunchTest):
    @classmethod
    def setUpClass(cls):
        cls.browser = start_chromium()
        cls.addClassCleanup(cls.browser.quit)

    def tearDown(self):
        self.assertEqual(self.browser.get_log("browser"), [])

    def open_page(self, path):
        self.browser.get(path.as_uri())
        self.assertTrue(self.evaluate("'drawn' in document.body.dataset"), self.browser.get_log("browser"))
        self.assertEqual(self.evaluate("performance.getEntriesByType('resource').length"), 0)
        self.assertEqual(self.browser.get_log("browser"), [])
        self.assertEqual(
            re.findall(r".{40}(?:NaN|undefined|Infinity|\[object)", self.each("main", "node.innerHTML")[0]), []
        )

    def open_report(self, run):
        process = self.launch("report", run, "--format", "html")
        self.assertEqual(process.returncode, 0, process.stderr)
        self.runs += 1
        page = self.folder / f"page{self.runs}.html"
        page.write_text(process.stdout)
        self.open_page(page)

    def evaluate(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def each(self, selector, expression):
        return self.evaluate(f"[...document.querySelectorAll(arguments[0])].map((node) => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "node.textContent.trim()")

    def element(self, selector):
        return self.browser.find_element("css selector", selector)

    def emulate(self, command, **settings):
        self.browser.execute_cdp_cmd(f"Emulation.{command}", settings)
