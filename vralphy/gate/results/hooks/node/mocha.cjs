// Wraps how mocha loads and runs its files, and listens to its runner beside the project's reporter.
module.exports = (program, Run) => {
  const run = new Run("mocha");
  const mocha = require(program.replace(/\/(bin|lib\/cli)\/[^/]+$/, "")).prototype;
  const { loadFilesAsync, run: runTests } = mocha;

  mocha.loadFilesAsync = async function (...args) {
    run.hide();
    run.write("begin");
    const { files } = this;
    try {
      for (const file of files) {
        this.files = [file];
        await loadFilesAsync.apply(this, args).catch((error) => {
          if (run.record("unloadable", run.relative(file)) || run.only.length) return;
          run.write("end");
          throw error;
        });
      }
    } finally {
      this.files = files;
    }
  };

  mocha.run = function (done) {
    run.hide();
    run.write("begin"); // with --parallel, the workers load the files
    if (run.keepsGoing) {
      this.options.bail = false;
      prepare(run, this.suite);
    }
    const ids = new Map();
    let explained = 0; // failures that belong to a test
    const record = (outcome, test) => {
      const file = run.relative(test.file);
      if (!ids.has(test)) ids.set(test, run.newId(file, test.titlePath()));
      run.record(outcome, file, [], ids.get(test));
    };
    const runner = runTests.call(this, (failures) => {
      const isTolerated = failures === explained && run.hasOnlyKnownFailures();
      const status = isTolerated ? 0 : failures;
      done?.(run.only.length ? run.statusOfSelection() : status);
    });
    runner.on("pass", (test) => record("passed", test));
    runner.on("pending", (test) => record("skipped", test));
    runner.on("fail", (failed, error) => {
      let tests = [];
      if (failed.type === "hook") tests = testsOfHook(failed);
      else if (failed.file) tests = [failed];
      for (const test of tests) record("failed", test);
      // An uncaught error after a test has passed aborts the run.
      if (tests.length && !(error?.uncaught && failed.state === "passed")) explained += 1;
    });
    runner.on("end", () => {
      if (runner._abort) explained = -1;
      run.write("end");
    });
    return runner;
  };
};

// Turns off --bail, and drops the tests of files that are not selected. Those files are still loaded, since any of
// them may hold root hooks.
function prepare(run, suite) {
  suite.bail(false);
  suite.tests = suite.tests.filter((test) => run.selects(run.relative(test.file)));
  for (const child of suite.suites) prepare(run, child);
}

// A failed hook fails the test that it ran for, and those that it keeps from running.
function testsOfHook(hook) {
  const tests = [];
  hook.parent?.eachTest?.((test) => {
    if (!test.state || test === hook.ctx?.currentTest) tests.push(test);
  });
  return tests.filter((test) => !test.isPending());
}
