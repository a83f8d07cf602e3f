"""Runs the tests of one folder. Exits with 77, which ctest shows as a skip, if every one of them was skipped."""

import collections
import sys
import unittest

ALL_SKIPPED = 77


class Result(unittest.TextTestResult):
    passed = 0

    def addSuccess(self, test):
        super().addSuccess(test)
        self.passed += 1


def main(folder):
    result = unittest.TextTestRunner(resultclass=Result).run(unittest.defaultTestLoader.discover(folder))
    for reason, count in collections.Counter(reason for _, reason in result.skipped).items():
        print(f"[  SKIPPED ] {count}: {reason}")
    if not result.wasSuccessful() or not (result.passed or result.skipped):
        return 1
    return 0 if result.passed else ALL_SKIPPED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
