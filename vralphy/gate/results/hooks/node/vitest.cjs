// Wraps two methods of the Vitest class, since a reporter on the command line would replace the project's own.
const fs = require("fs");
const path = require("path");
const { pathToFileURL } = require("url");

const OUTCOMES = { pass: "passed", fail: "failed" };

module.exports = (program, Run) => {
  const run = new Run("vitest");
  const chunks = path.join(path.dirname(program), "dist/chunks"); // the class has no public export
  for (const name of fs.readdirSync(chunks).filter((name) => /^cli-api\..*js$/.test(name))) {
    import(pathToFileURL(path.join(chunks, name)))
      .then((chunk) => patch(run, Object.values(chunk).find((value) => value?.name === "Vitest").prototype))
      .catch(() => {});
  }
};

function patch(run, vitest) {
  const { start, reportCoverage } = vitest;
  let isRecorded = false;
  const recordOnce = (state) => {
    if (isRecorded) return;
    for (const file of state.getFiles()) {
      run.repeats.clear(); // several projects may run one file
      record(run, file, run.relative(file.filepath), []);
    }
    isRecorded = true;
  };

  vitest.start = async function (filters, ...rest) {
    if (run.keepsGoing) for (const { config } of [this, ...this.projects]) config.bail = 0;
    if (run.known.size) this.config.coverage.reportOnFailure = true; // or its thresholds go unchecked
    if (run.only.length && !filters?.length) filters = run.only.map((file) => `${run.root}/${file}`);
    run.hide();
    run.write("begin");
    try {
      return await start.call(this, filters, ...rest);
    } finally {
      recordOnce(this.state);
      run.write("end");
    }
  };

  // By now failed tests have set the exit code, and coverage thresholds have not.
  vitest.reportCoverage = function (...args) {
    recordOnce(this.state);
    const hasErrors = this.state.getUnhandledErrors().length && !this.config.dangerouslyIgnoreUnhandledErrors;
    if (run.hasOnlyKnownFailures() && !hasErrors) process.exitCode = 0;
    return reportCoverage.apply(this, args);
  };
}

function record(run, task, file, titles) {
  const state = task.result?.state;
  if (task.tasks) {
    for (const child of task.tasks) record(run, child, file, [...titles, child.name]);
    const isLoaded = titles.length || task.tasks.length;
    if (state === "fail" && task.result.errors?.length) run.record(isLoaded ? "failed" : "unloadable", file, titles);
  } else if (OUTCOMES[state]) {
    run.record(task.fails && state === "pass" ? "skipped" : OUTCOMES[state], file, titles);
  } else if ([state, task.mode].some((word) => word === "skip" || word === "todo")) {
    run.record("skipped", file, titles);
  }
}
