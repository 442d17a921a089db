<testsuites>
  <testsuite name="conformance of write" tests="2" failures="1" skipped="0" errors="0">
    <testcase classname="write" name="search on PostgreSQL 18" />
    <testcase classname="write" name="write/changed/backslash">
      <failure message="A silently wrong value: a value differs from the one that was meant.">A silently wrong value: a value differs from the one that was meant.
input          a.b = &#171;x\x&#187;
subject        wrote &#171;a.b = 'x\x'&lt;LF&gt;&#187;
PostgreSQL 18  reads a.b as &#171;xx&#187;
why            Between quotes a backslash starts an escape (\n, \101, \'), so one is written \\.
seen on        603 inputs, also as no-start/backslash.last, no-start/backslash+quote
replay         walshadow-conf conform --subject 'python subjects.py write:forgets-backslash' --pg 18 --replay 'write:{"settings":{"a.b":"x\\x"}}'</failure>
    </testcase>
  </testsuite>
</testsuites>
