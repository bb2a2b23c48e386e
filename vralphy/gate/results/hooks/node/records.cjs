// Writes the records that `results/records.py` reads. `python/vralphy_records.py` does the same for Python.
const { openSync, readFileSync, realpathSync, writeSync } = require("fs"); // before tests replace these with mocks
const { stringify } = JSON;

// One start of a test runner. A "selection" is a run of only the test files in `only`.
module.exports = class Run {
  constructor(runner) {
    this.runner = runner;
    this.settings = JSON.parse(readFileSync(process.env.VRALPHY_RESULTS, "utf8"));
    this.records = openSync(this.settings.records, "a");
    this.root = this.settings.root;
    this.only = this.settings.only_files;
    this.known = new Set(this.settings.known_failures);
    this.keepsGoing = this.only.length > 0 || this.known.size > 0;
    this.failed = new Set();
    this.repeats = new Map();
    if (this.only.length) process.on("exit", () => (process.exitCode = this.statusOfSelection()));
  }

  write(event, id = "", file = "") {
    writeSync(this.records, stringify([process.pid, this.runner, event, id, file]) + "\n");
  }

  // The path from the project's root, or "" for a file outside it.
  relative(path = "") {
    try {
      if (path && !path.startsWith(this.root + "/")) path = realpathSync(path);
    } catch {}
    return path.startsWith(this.root + "/") ? path.slice(this.root.length + 1) : "";
  }

  // Each call stands for another test, so a title that repeats gets a number.
  newId(file, titles) {
    const text = [file, titles.join(" > ")].filter(Boolean).join("::");
    const relative = text.replaceAll(this.root + "/", "").replaceAll(this.root, ".");
    const id = Buffer.from(relative.replace(/[\r\n]/g, " ").trim()).toString(); // mends lone surrogates
    const number = (this.repeats.get(id) ?? 0) + 1;
    this.repeats.set(id, number);
    return number > 1 ? `${id} #${number}` : id;
  }

  // Writes one test's outcome, and returns whether it is a known failure.
  record(outcome, file, titles = [], id = this.newId(file, titles)) {
    this.write(outcome, id, file);
    if (outcome === "passed" || outcome === "skipped") return false;
    this.failed.add(id);
    return this.known.has(id);
  }

  selects(file) {
    return !this.only.length || !file || this.only.includes(file);
  }

  hasOnlyKnownFailures() {
    return this.failed.size > 0 && [...this.failed].every((id) => this.known.has(id));
  }

  // The exit code for a selection. Unless `may_pass` is set it is 1 even if all tests pass, since a task runner may
  // cache a success and take it later for one of the whole suite.
  statusOfSelection() {
    return this.settings.may_pass && [...this.failed].every((id) => this.known.has(id)) ? 0 : 1;
  }

  // Takes vralphy's additions out of the environment, so that programs which tests start record nothing.
  hide() {
    for (const [name, added] of Object.entries(this.settings.added)) {
      const rest = process.env[name]?.replace(added, "");
      if (rest) process.env[name] = rest;
      else delete process.env[name];
    }
  }
};
