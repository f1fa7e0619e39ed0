import type { Command } from 'commander'
import { inLanes } from '../../async/iterables.js'
import { agentOf } from '../../events/index.js'
import {
  type Change,
  diff,
  readEvents,
  replay,
  type SessionState,
  type StepRecord,
  type Store,
  type TurnRecord,
  UsageError,
} from '../../index.js'
import { clip, count, formatDuration, safe, statusOf } from '../../server/text.js'
import { type CommonOptions, examples, wholeNumber } from '../arguments.js'
import { describeError, describeInput, describeValue, describeWait, preview } from '../describe.js'
import { findPoint } from '../names.js'
import { changeLine, paint, print, printJson, table } from '../output.js'
import { storeAction } from '../store.js'

const CHANGES_SHOWN = 10
const DIFFS_AT_ONCE = 16
const WIDTH = 200

type Options = CommonOptions & { to?: number; turns?: boolean }
type Step = StepRecord & { changes: Change[] }
type Turn = Omit<TurnRecord, 'steps'> & { steps: Step[] }

export default (command: Command) =>
  command
    .description(
      "Show a session as it was at one event: its states, turns, steps and memory. None of the loop's code runs.",
    )
    .argument('<id[@seq]>', 'a session, or a moment of it')
    .option('--to <seq>', 'stop at this event (default: the last)', wholeNumber)
    .option('--turns', 'with --json, add every turn and its steps to the state')
    .addHelpText('after', examples('belay replay 3f9a', 'belay replay 3f9a --to 12 --json'))
    .action(storeAction(show))

async function show(store: Store, name: string, options: Options) {
  const { id, seq } = await findPoint(store, name)
  if (seq !== undefined && options.to !== undefined)
    throw new UsageError('invalid_argument', 'Give the seq either after an @ or with --to.')
  const to = seq ?? options.to
  if (options.json && !options.turns) return printJson(await replay(store, id, { to }))

  const { turns: records, ...state } = await replay(store, id, { to, turns: true })
  const turns = await withChanges(store, records)
  if (options.json) return printJson({ ...state, turns })

  await print(table(headingOf(state, await statesPassed(store, state))))
  await print(turns.flatMap((turn) => ['', ...linesOfTurn(turn, state.loop)]))
  // An agent's memory is its transcript, which the turns have just shown.
  const { asks } = state
  const memory = agentOf(state.loop) ? [] : state.memory
  const questions = asks.map(
    ({ askId, name, data }) => `${askId} ${clip(name, WIDTH)} ${data === undefined ? '' : preview(data, WIDTH)}`,
  )
  await print(section('Open questions', questions))
  await print(
    section(
      `Memory (${count(memory.length, 'item')})`,
      memory.map((item, index) => `${index} ${preview(item, WIDTH)}`),
    ),
  )
}

async function withChanges(store: Store, records: TurnRecord[]): Promise<Turn[]> {
  const turns = records.map((turn): Turn => ({ ...turn, steps: turn.steps.map((step) => ({ ...step, changes: [] })) }))
  const steps = turns.flatMap((turn) => turn.steps)
  await inLanes(steps, DIFFS_AT_ONCE, async (step) => {
    if (step.refs) step.changes = await diff(store, step.refs.before, step.refs.after)
  })
  return turns
}

/** One list for each owner. The folded state knows only the latest owner's. */
async function statesPassed(store: Store, { id, seq }: SessionState): Promise<string[][]> {
  const owners: string[][] = []
  for await (const event of readEvents(store, id, { to: seq })) {
    if (event.type === 'session.created') owners.push(Object.keys(event.entered))
    if (event.type === 'session.claimed') owners.push(['resolvingOptions'])
    if (event.type === 'session.entered') owners.at(-1)?.push(event.state)
  }
  const wasCutOff = (states: string[]) =>
    states !== owners.at(-1) && !['stopped', 'failed'].includes(states.at(-1) ?? '')
  return owners.map((states) => (wasCutOff(states) ? [...states, paint.red('(cut off)')] : states))
}

function headingOf(state: SessionState, passed: string[][]): string[][] {
  const { id, seq, at, loop, labels, parent, forkOf, error, ref, workspace } = state
  const pairs = Object.entries(labels).map((label) => label.join('='))
  const rows: [string, string | undefined][] = [
    ['Session', `${paint.yellow(`${id}@${seq}`)}, ${new Date(at).toISOString()}`],
    ['Loop', safe(loop)],
    ['Labels', safe(pairs.join(' '))],
    ['Child of', parent],
    ['Fork of', forkOf && `${forkOf.id}@${forkOf.seq}`],
    ['State', [statusOf(state), describeWait(state), error && describeError(error)].filter(Boolean).join(', ')],
    ...passed.map((states, index): [string, string] => [index ? 'Resumed' : 'Started', states.join(' > ')]),
    ['Files', ref],
    ['Folder', workspace && `${safe(workspace.root)} (${workspace.placement})`],
  ]
  return rows.flatMap(([title, text]) => (text ? [[paint.bold(title), text]] : []))
}

const section = (title: string, lines: string[]) => (lines.length > 0 ? ['', paint.bold(title), ...indent(lines)] : [])
const indent = (lines: string[]) => lines.map((line) => `  ${line}`.trimEnd())
const field = (name: string, text: string | false | undefined) => (text ? [`${paint.dim(name.padEnd(8))} ${text}`] : [])
const shown = (value: unknown) => value !== undefined && preview(value, WIDTH)

const COLOURS = { completed: 'green', failed: 'red', open: 'magenta', queued: 'magenta' } as const

function outcomeOf({ status, seq, at, endSeq, endAt }: Turn | Step): string {
  const took = endAt === undefined ? '' : ` in ${formatDuration(endAt - at)}`
  const seqs = endSeq === undefined ? `@${seq}` : `@${seq}-${endSeq}`
  return `${paint[COLOURS[status]](status)}${took} ${paint.yellow(seqs)}`
}

function linesOfTurn(turn: Turn, loop: string): string[] {
  return [
    `${paint.bold(`Turn ${turn.turnId}`)} ${outcomeOf(turn)}`,
    ...indent([
      ...field('input', turn.input !== undefined && describeInput(loop, turn.input, WIDTH)),
      ...turn.steps.flatMap((step) => linesOfStep(step, loop)),
      ...field('output', shown(turn.output)),
      ...field('error', turn.error && describeError(turn.error)),
    ]),
  ]
}

function linesOfStep(step: Step, loop: string): string[] {
  const { stepId, kind, name, attempts, changes, error } = step
  const title = kind === 'sleep' ? kind : `${kind} ${clip(name, WIDTH)}`
  const tries = attempts.map(({ status, error }) => (error ? `${status} (${describeError(error)})` : status))
  const files = changes.slice(0, CHANGES_SHOWN).map((change) => changeLine(change).replace('\t', ' '))
  if (changes.length > CHANGES_SHOWN) files.push(`and ${changes.length - CHANGES_SHOWN} more`)
  return [
    `${stepId}. ${title}: ${outcomeOf(step)}`,
    ...indent([
      ...field('input', shown(agentOf(loop) ? Object(step.input).input : step.input)),
      ...field('attempts', tries.length > 1 && tries.join(', ')),
      ...field('result', step.value !== undefined && describeValue(loop, step.value, WIDTH)),
      ...field('error', error && describeError(error)),
      ...files.flatMap((line, index) => field(index ? '' : 'files', line)),
    ]),
  ]
}
