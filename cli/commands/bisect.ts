import type { Command } from 'commander'
import { type BisectRun, bisect, type Store } from '../../index.js'
import { count, safe } from '../../server/text.js'
import { type CommonOptions, duration, examples, wholeNumber } from '../arguments.js'
import { describeCause, quoted } from '../describe.js'
import { NO_COVER_HELP, noteCovered } from '../foreground.js'
import { resolvePoint } from '../names.js'
import { note, paint, print, printChanges, printJson, suggestion, tint } from '../output.js'
import { stoppable } from '../signals.js'
import { withStore } from '../store.js'

type Options = CommonOptions & { from?: number; timeout?: number; verbose?: boolean; cover?: boolean }

const COLOURS = { pass: 'green', fail: 'red', skip: 'dim' } as const
const NOT_FOUND = {
  passes_at_end: 'The command passes at the end, so there is nothing to find.',
  fails_at_start: 'The command fails at the start too, so no step broke it. See its output with --verbose.',
}

export default (command: Command) =>
  command
    .description(
      'Find the first step after which a command fails. It passes by exiting 0, and skips a moment with 125.',
    )
    .usage('[options] <id[@seq]> -- <command...>')
    .argument('<id[@seq]>', 'the session, and a moment at which the command fails')
    .argument('<command...>', 'a program and its arguments, run in a new scratch folder each time')
    .option('--from <seq>', 'look no further back than this', wholeNumber)
    .option('--timeout <time>', 'kill a run after this long, and count it as failing', duration)
    .option('-v, --verbose', "show the command's output")
    .option('--no-cover', NO_COVER_HELP)
    .addHelpText(
      'after',
      examples('belay bisect 3f9a -- npm test', "belay bisect 3f9a@80 -- sh -c '! grep -r TODO src'"),
    )
    .action((name: string, check: string[], options: Options) =>
      stoppable((signal) => withStore(options, (store) => search(store, name, check, options, signal))),
    )

const showRun = (run: BisectRun) =>
  note(`${tint[COLOURS[run.verdict]](run.verdict)}  ${run.sessionId}@${run.seq}  ${describeCause(run)}`)

async function search(store: Store, name: string, check: string[], options: Options, signal: AbortSignal) {
  const { id, seq: to } = await resolvePoint(store, name)
  const { from, timeout, verbose: showOutput, cover, json } = options
  const found = await bisect(store, id, check, {
    from,
    to,
    timeout,
    showOutput,
    cover,
    signal,
    onCovered: json ? undefined : noteCovered,
    onRun: json ? undefined : showRun,
  })
  if (found.outcome !== 'found') process.exitCode = 1
  if (json) return printJson(found)
  if (found.outcome !== 'found') return note(NOT_FOUND[found.outcome])

  const { culprit, changes, runs } = found
  const [before, after] = [`${id}@${culprit.seq - 1}`, `${id}@${culprit.seq}`]
  const cause =
    culprit.step === undefined
      ? describeCause(culprit)
      : `${quoted(culprit.step)}${culprit.overlapped ? ', or a step that overlapped it' : ''}`
  const turn = culprit.turnId === undefined ? '' : `, in turn ${safe(culprit.turnId)}`
  await print(`${paint.yellow(after)}  ${cause}${turn}`)
  await printChanges(changes)
  note(`Found in ${count(runs.length, 'run')}. See the change with: ${suggestion('diff', before, after)}`)
  note(`Go on from just before it with: ${suggestion('fork', before)}`)
}
