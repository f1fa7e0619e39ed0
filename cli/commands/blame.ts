import type { Command } from 'commander'
import { blame, type Store } from '../../index.js'
import { clip, safe, safeLines } from '../../server/text.js'
import { type CommonOptions, examples } from '../arguments.js'
import { describeCause } from '../describe.js'
import { resolvePoint } from '../names.js'
import { paint, print, printJson, table } from '../output.js'
import { storeAction } from '../store.js'

const STEP_WIDTH = 32

export default (command: Command) =>
  command
    .description('Show, for each line of a file, the moment, turn and step that last wrote it.')
    .argument('<id[@seq]>', 'the session, and when to look at the file')
    .argument('<path>', 'from the top of the workspace')
    .addHelpText('after', examples('belay blame 3f9a src/index.ts', 'belay blame 3f9a@40 package.json'))
    .action(storeAction(show))

async function show(store: Store, name: string, path: string, options: CommonOptions) {
  const { id, seq } = await resolvePoint(store, name)
  const lines = await blame(store, id, path, { to: seq })
  if (options.json) {
    for (const line of lines) await printJson(line)
    return
  }
  const margins = table(
    lines.map((line) => [
      paint.yellow(`${line.sessionId}@${line.seq}`),
      paint.dim(safe(line.turnId?.slice(0, 12) ?? '')),
      clip(describeCause(line), STEP_WIDTH),
      paint.dim(String(line.line).padStart(String(lines.length).length)),
    ]),
  )
  await print(lines.map(({ text }, index) => `${margins[index]}  ${safeLines(text)}`))
}
