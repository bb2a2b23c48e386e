// Node loads this into every program, from NODE_OPTIONS. It does nothing unless the program is a test runner.
const fs = require("fs");

const RUNNERS = {
  "./jest.cjs": /\/(jest(-cli)?\/bin\/jest|react-scripts\/scripts\/test)\.js$/,
  "./vitest.cjs": /\/vitest\/vitest\.mjs$/,
  "./mocha.cjs": /\/mocha\/(bin\/_?mocha|lib\/cli\/cli)(\.c?js)?$/,
};

if (process.env.VRALPHY_RESULTS && process.argv[1] && require("worker_threads").isMainThread) {
  try {
    const program = fs.realpathSync(process.argv[1]);
    const isNodeTest = process.env.NODE_TEST_CONTEXT;
    const hook = isNodeTest ? "./node_test.cjs" : Object.keys(RUNNERS).find((name) => RUNNERS[name].test(program));
    if (hook) require(hook)(program, require("./records.cjs"));
  } catch {
    // A version of the runner that the hook does not fit runs unrecorded.
  }
}
