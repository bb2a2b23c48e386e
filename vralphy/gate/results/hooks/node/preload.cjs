// Node loads this into every program, from NODE_OPTIONS. It acts only in test runners and linters.
const fs = require("fs");

const RUNNERS = {
  "./jest.cjs": /\/(jest(-cli)?\/bin\/jest|react-scripts\/scripts\/test)\.js$/,
  "./vitest.cjs": /\/vitest\/vitest\.mjs$/,
  "./mocha.cjs": /\/mocha\/(bin\/_?mocha|lib\/cli\/cli)(\.c?js)?$/,
};
const LINTER = /\/node_modules\/(eslint|prettier|oxlint|oxfmt|xo|standard|knip|@biomejs\/biome)\//;

// vralphy runs selected test files on a mix of old and new files, which a linter may well reject. In `lint && test`
// that would stop the run before its first test, so linters are skipped then.
function isLinterToSkip(program) {
  const isLinter = LINTER.test(program) || process.argv.includes("--noEmit");
  return isLinter && JSON.parse(fs.readFileSync(process.env.VRALPHY_RESULTS, "utf8")).only_files.length > 0;
}

// Turborepo passes NODE_OPTIONS on to its tasks, but no variable that it does not know.
if (process.env.TURBO_HASH) process.env.VRALPHY_RESULTS ??= `${__dirname}/settings.json`;

if (process.env.VRALPHY_RESULTS && process.argv[1] && require("worker_threads").isMainThread) {
  try {
    const program = fs.realpathSync(process.argv[1]);
    if (isLinterToSkip(program)) process.exit(0);
    const isNodeTest = process.env.NODE_TEST_CONTEXT;
    const hook = isNodeTest ? "./node_test.cjs" : Object.keys(RUNNERS).find((name) => RUNNERS[name].test(program));
    if (hook) require(hook)(program, require("./records.cjs"));
  } catch {
    // A version of the runner that the hook does not fit runs unrecorded.
  }
}
