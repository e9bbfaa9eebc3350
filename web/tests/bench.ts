// Prints how long a session of 10,000 events takes to open and to scroll. docs/gui.md gives the method.
import { type Step, says, test } from "./harness";

const [TURNS, STEPS, CALLS, OPENINGS, FRAMES] = [20, 11, 15, 5, 300];
const REPLY = `## Findings

The **parser** keeps a \`cursor\`, and never looks back.

| File | Lines |
|---|--:|
| lexer.rs | 120 |

\`\`\`rust
fn next(&mut self) -> Option<Token> {
    self.tokens.get(self.cursor).copied()
}
\`\`\`
`;

const times = <T>(count: number, make: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => make(index));

function spread(values: number[]): string {
  const sorted = values.toSorted((one, other) => one - other);
  const at = (share: number) => sorted[Math.ceil(share * sorted.length) - 1]?.toFixed(0);
  return `median ${at(0.5)} ms, 95% ${at(0.95)} ms, worst ${at(1)} ms`;
}

test("a long session", async ({ page, rutter }) => {
  rutter.write(
    "source.rs",
    times(4000, (line) => `let value_${line} = compute(${line}, "some argument");\n`).join(""),
  );
  let offset = 0;
  const read = () => ({ name: "Read", arguments: { path: "source.rs", offset: ++offset, limit: 10 } });
  const turn = (): Step[] => [
    ...times(STEPS, () => says(REPLY, { calls: times(CALLS, read) })),
    says("Finished."),
  ];
  const config = "[providers.test.models.scripted]\ncontext_window = 10000000";
  await rutter.script(times(TURNS, turn).flat(), { config });
  const session = await rutter.run("Study the parser");
  for (let done = 1; done < TURNS; done++) await rutter.run("--session", session, "Go on");
  const log = await rutter.cli("log", session, "--json");
  console.log(`${log.split("\n").length} events, ${(log.length / 1e6).toFixed(1)} MB`);

  await page.addInitScript(() => {
    const marks = { shown: ".scroller", whole: ".scroller[aria-busy=false]" };
    const look = () => {
      for (const [mark, scroller] of Object.entries(marks)) {
        const isThere = document.querySelector(scroller)?.textContent?.includes("Finished.");
        if (isThere && performance.getEntriesByName(mark).length === 0) performance.mark(mark);
      }
      if (performance.getEntriesByName("whole").length === 0) requestAnimationFrame(look);
    };
    look();
  });
  const [shown, whole]: [number[], number[]] = [[], []];
  const time = async (mark: string) =>
    Number(
      await (
        await page.waitForFunction((name) => performance.getEntriesByName(name)[0]?.startTime, mark)
      ).jsonValue(),
    );
  for (let opened = 0; opened < OPENINGS; opened++) {
    await page.goto("about:blank");
    await rutter.open(page, `/session/${session}`);
    shown.push(await time("shown"));
    whole.push(await time("whole"));
  }
  console.log(`The last reply shows: ${spread(shown)}\nThe whole log is there: ${spread(whole)}`);

  const frames = await page.locator(".scroller").evaluate(async (scroller, count) => {
    const gaps = [];
    let last = await new Promise(requestAnimationFrame);
    while (gaps.length < count) {
      scroller.scrollTop -= 100;
      const now = await new Promise(requestAnimationFrame);
      gaps.push(now - last);
      last = now;
    }
    return gaps;
  }, FRAMES);
  console.log(`A frame, scrolling 100 px in each: ${spread(frames)}`);
});
