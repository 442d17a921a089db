<testsuites>
  <testsuite name="conformance of write" tests="4" failures="3" skipped="0" errors="0">
    <testcase classname="write" name="search on PostgreSQL 18" />
    <testcase classname="write" name="write/changed/backslash">
      <failure message="A silently wrong value: a value differs from the one that was meant.">A silently wrong value: a value differs from the one that was meant.
input          settings &#171;a.b&#187;: &#171;x\x&#187;
subject        wrote &#171;a.b = 'x\x'&lt;LF&gt;&#187;
PostgreSQL 18  reads a.b as &#171;xx&#187;
replay         walshadow-conf conform --subject 'python subjects.py write:forgets-backslash' --pg 18 --replay 'write:{"settings":{"a.b":"x\\x"}}'</failure>
    </testcase>
    <testcase classname="write" name="write/no-start/backslash+quote">
      <failure message="The server will not start: the server refuses the subject's file.">The server will not start: the server refuses the subject's file.
input          settings &#171;a.b&#187;: &#171;\'&#187;
subject        wrote &#171;a.b = '\'''&lt;LF&gt;&#187;
PostgreSQL 18  will not start: syntax error, near token "'"
replay         walshadow-conf conform --subject 'python subjects.py write:forgets-backslash' --pg 18 --replay 'write:{"settings":{"a.b":"\\\u0027"}}'</failure>
    </testcase>
    <testcase classname="write" name="write/no-start/backslash.last">
      <failure message="The server will not start: the server refuses the subject's file.">The server will not start: the server refuses the subject's file.
input          settings &#171;a.b&#187;: &#171;x\&#187;
subject        wrote &#171;a.b = 'x\'&lt;LF&gt;&#187;
PostgreSQL 18  will not start: syntax error, near token "'"
replay         walshadow-conf conform --subject 'python subjects.py write:forgets-backslash' --pg 18 --replay 'write:{"settings":{"a.b":"x\\"}}'</failure>
    </testcase>
  </testsuite>
</testsuites>
