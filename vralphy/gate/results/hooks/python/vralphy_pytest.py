"""A pytest plugin that records outcomes, selects files and tolerates known failures."""

import os

from pluggy import HookimplMarker
from vralphy_records import open_run

hook = HookimplMarker("pytest")


def install(config_module):
    # An entry point would show in `pip freeze`, and PYTEST_PLUGINS breaks a pytest that cannot import it.
    if hasattr(config_module, "default_plugins"):
        config_module.default_plugins = (*config_module.default_plugins, __name__)


@hook(hookwrapper=True)
def pytest_load_initial_conftests(early_config):
    run = open_run("pytest")
    if not run:
        yield
        return
    if "PYTEST_XDIST_WORKER" in os.environ:
        run.write = lambda *_: None  # the controller gets a worker's reports, and records them
    plugin = Plugin(run)
    run.write("begin")
    early_config.pluginmanager.register(plugin, "vralphy-results")
    early_config.add_cleanup(plugin.close)
    outcome = yield
    error = outcome.excinfo[1] if outcome.excinfo else None
    plugin.left_early = isinstance(error, SystemExit) and not error.code
    if type(error).__name__ == "ConftestImportFailure":
        run.record("unloadable", run.relative(str(error.path)) or "conftest.py")


class Plugin:
    def __init__(self, run):
        self.run = run
        self.failures = 0
        self.interrupted = False
        self.left_early = False
        self.has_ended = False

    def file_of(self, node):
        return self.run.relative(str(getattr(node, "path", None) or node.fspath))

    def record(self, outcome, report):
        path, _, name = report.nodeid.partition("::")
        # The report on a crashed xdist worker has only its node id.
        file = getattr(report, "vralphy_file", None) or self.run.relative(os.path.join(self.rootdir, path))
        self.run.record(outcome, file, name if file else report.nodeid)
        if report.failed:
            self.failures += 1

    @hook(tryfirst=True)
    def pytest_configure(self, config):
        self.rootdir = str(getattr(config, "rootpath", None) or config.rootdir)
        if self.run.keeps_going:
            config.option.maxfail = 0
            config.option.continue_on_collection_errors = True

    @hook(tryfirst=True)
    def pytest_collection(self, session):
        if not session.config.pluginmanager.has_plugin("dsession"):  # xdist's workers need the variables
            self.run.hide()

    @hook(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if self.run.selects(self.file_of(item))]

    @hook(hookwrapper=True)
    def pytest_make_collect_report(self, collector):
        file = self.file_of(collector)
        outcome = yield
        if not outcome.excinfo:
            outcome.get_result().vralphy_file = file

    @hook(hookwrapper=True)
    def pytest_runtest_makereport(self, item):
        file = self.file_of(item)
        outcome = yield
        if not outcome.excinfo:
            outcome.get_result().vralphy_file = file

    def pytest_collectreport(self, report):
        if not report.passed:
            self.record("unloadable" if report.failed else "skipped", report)

    # This goes first so that it counts failures as the session does. A later plugin fails a test for its subtests.
    @hook(tryfirst=True)
    def pytest_runtest_logreport(self, report):
        is_subtest = hasattr(report, "context")
        is_final = report.skipped or (report.passed and report.when == "call")
        if report.failed or (is_final and not is_subtest):
            self.record(report.outcome, report)

    def pytest_keyboard_interrupt(self):
        self.interrupted = True

    @hook(hookwrapper=True)
    def pytest_sessionfinish(self, session):
        self.left_early = self.interrupted and session.exitstatus == 0  # pytest.exit(returncode=0)
        # pytest-cov reports a missed threshold by adding to `testsfailed`.
        only_tests_failed = session.exitstatus == 1 and session.testsfailed == self.failures
        ran_to_end = not (self.interrupted or session.shouldfail or session.shouldstop)
        if self.run.only:
            session.exitstatus = self.run.status_of_selection()
        elif only_tests_failed and ran_to_end and self.run.has_only_known_failures():
            session.exitstatus = 0
        self.end()  # some projects leave with os._exit after their last test, to get past a thread that hangs
        yield

    def end(self):
        if not (self.left_early or self.has_ended):
            self.has_ended = True
            self.run.write("end")

    def close(self):
        self.run.unhide()
        self.end()
