// Wraps two of jest's functions, since a reporter on the command line would replace the project's own.
const Module = require("module");

const OUTCOMES = { passed: "passed", failed: "failed" };

module.exports = (program, Run) => {
  const run = new Run("jest");
  let hasTests = false;

  const runCLI = (real) => async (argv, ...rest) => {
    if (run.keepsGoing) argv.bail = 0;
    if (run.only.length && !argv._.length && !argv.testPathPattern && !argv.testPathPatterns) {
      argv._ = run.only.map((file) => `${run.root}/${file}`.replace(/[^\w/]/g, (c) => (c < "\x7f" ? `\\${c}` : c)));
    }
    if (argv.showConfig || argv.clearCache || argv.listTests) return real(argv, ...rest);
    run.hide();
    run.write("begin");
    // jest exits from within `real` at --bail, and when it finds no tests.
    const endIfExpected = (code) => {
      if (code || !hasTests) run.write("end");
    };
    process.on("exit", endIfExpected);
    try {
      const done = await real(argv, ...rest);
      if (run.only.length) done.results.success = !run.statusOfSelection();
      return done;
    } finally {
      process.off("exit", endIfExpected);
      run.write("end");
    }
  };

  // The scheduler calls this before its first test.
  const makeEmptyAggregatedTestResult = (real) => () => {
    hasTests ||= /TestScheduler/.test(new Error().stack);
    return real();
  };

  const addResult = (real) => (total, result) => {
    real(total, result);
    const file = run.relative(result.testFilePath);
    run.repeats.clear(); // several projects may run one file
    const known = result.testResults.filter(({ status, failing, ancestorTitles, title }) => {
      const outcome = failing && status === "passed" ? "skipped" : (OUTCOMES[status] ?? "skipped");
      return run.record(outcome, file, [...ancestorTitles, title]);
    });
    // jest derives its verdict from these totals, and from reporters' errors such as a coverage threshold.
    total.numFailedTests -= known.length;
    const areAllKnown = known.length > 0 && known.length === result.numFailingTests;
    if (areAllKnown) total.snapshot.unmatched -= result.snapshot.unmatched;
    if (result.testExecError && run.record(result.testResults.length ? "failed" : "unloadable", file)) {
      total.numRuntimeErrorTestSuites -= 1;
    }
  };

  const wrappers = { "@jest/core": { runCLI }, "@jest/test-result": { addResult, makeEmptyAggregatedTestResult } };
  const load = Module._load;
  Module._load = function (request, ...rest) {
    const real = load.call(this, request, ...rest);
    if (!Object.hasOwn(wrappers, request)) return real;
    const wrapped = Object.entries(wrappers[request]).map(([name, wrap]) => [name, { value: wrap(real[name]) }]);
    return Object.create(real, Object.fromEntries(wrapped));
  };
};
