// A subject with the write role:  walshadow-conf conform --subject "node writer.mjs"
// Replace render() with a call to your own code.
import { createInterface } from "node:readline";

const WORD = "[A-Za-z_\\u{80}-\\u{10ffff}][A-Za-z_0-9\\u{80}-\\u{10ffff}]*";
const NAME = new RegExp(`^${WORD}(\\.${WORD})?$`, "u");
const ESCAPES = { "'": "''", "\\": "\\\\", "\n": "\\n" };

function render(settings) {
  let conf = "";
  for (const [name, value] of Object.entries(settings)) {
    if (!NAME.test(name)) return { refused: "not a setting's name" };
    if (value.includes("\0")) return { refused: "a value cannot hold NUL" };
    conf += `${name} = '${value.replace(/['\\\n]/g, (char) => ESCAPES[char])}'\n`;
  }
  return { conf };
}

function answer(request) {
  if (request.op === "hello") return { name: "writer.mjs", roles: ["write"] };
  if (request.op === "write") return render(request.settings);
  return { unsupported: request.op };
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(answer(JSON.parse(line))));
}
