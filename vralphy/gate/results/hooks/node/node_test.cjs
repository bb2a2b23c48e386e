// Runs in the process that `node --test` starts for each file, and reads the events that go to its parent.
// A reporter in NODE_OPTIONS would clash with the command's own.
const { Readable } = require("stream");

const KNOWN = "known failure";

module.exports = (program, Run) => {
  const run = new Run("node:test");
  const file = run.relative(program);
  if (!run.selects(file)) process.exit(run.statusOfSelection());
  run.hide();
  const titles = [];
  let hasTests = false;
  let hasEnded = false;
  let hasStrayError = false;

  function observe(type, data) {
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type === "test:plan" && data.nesting === 0) hasEnded = true;
    if (type === "test:diagnostic" && /^(Error|Warning): /.test(data.message)) hasStrayError = true;
    if (type === "test:summary" && run.hasOnlyKnownFailures()) data.success = true;
    if (type !== "test:pass" && type !== "test:fail") return;
    const isExpected = [data.skip, data.todo, data.expectFailure].some((flag) => flag !== undefined && flag !== false);
    let outcome = type === "test:pass" ? "passed" : "failed";
    if (isExpected) outcome = "skipped";
    const failsItself = outcome === "failed" && data.details?.error?.failureType !== "subtestsFailed";
    const isKnown =
      data.details?.type === "suite" && !failsItself
        ? run.hasOnlyKnownFailures()
        : run.record(outcome, file, [...titles.slice(0, data.nesting), data.name]);
    if (outcome === "failed" && isKnown) data.todo = KNOWN;
  }

  // The stream of events is internal, so it is caught when it first pushes one.
  const { push } = Readable.prototype;
  Readable.prototype.push = function (event, ...rest) {
    if (!hasTests && this.constructor.name === "TestsStream" && event) {
      hasTests = true;
      Readable.prototype.push = push;
      run.write("begin");
      observe(event.type, event.data);
      // Send a known failure as a pass. After any "test:fail", the parent ignores this process's exit code, and so
      // would miss a stray error.
      this.push = (next) => push.call(this, next?.data?.todo === KNOWN ? { ...next, type: "test:pass" } : next);
      const { emit } = this;
      this.emit = (type, ...args) => {
        observe(type, args[0]);
        return emit.call(this, type, ...args);
      };
    }
    return push.call(this, event, ...rest);
  };

  process.on("beforeExit", () => (hasEnded = true));
  process.on("exit", (code) => {
    if (!hasTests) {
      run.write("begin"); // node counts a plain script as one test
      run.record(code ? "unloadable" : "passed", file);
    } else if (code && (hasStrayError || !run.failed.size)) {
      run.record("failed", file);
    }
    if (run.only.length) process.exitCode = run.statusOfSelection();
    if (hasTests && !hasEnded) return;
    if (!run.only.length && run.hasOnlyKnownFailures() && !hasStrayError) process.exitCode = 0;
    run.write("end");
  });
};
