<?xml version="1.0" encoding="UTF-8" ?>
<testsuites name="vitest tests" tests="5" failures="0" errors="0" time="0.003749583">
    <testsuite name="v.test.mjs" timestamp="2026-12-25T17:01:33.109Z" hostname="host" tests="5" failures="0" errors="0" skipped="2" time="0.003749583">
        <testcase classname="v.test.mjs" name="a" time="0.00177646">
        </testcase>
        <testcase classname="v.test.mjs" name="b" time="0.000193288">
        </testcase>
        <testcase classname="v.test.mjs" name="c" time="0.000105598">
        </testcase>
        <testcase classname="v.test.mjs" name="d" time="0">
            <skipped/>
        </testcase>
        <testcase classname="v.test.mjs" name="e" time="0">
            <skipped/>
        </testcase>
    </testsuite>
</testsuites>
