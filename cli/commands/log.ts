import type { Command } from 'commander'
import { agentOf } from '../../events/index.js'
import { diff, type EventType, readEvents, type SessionEvent, type Store, subscribe } from '../../index.js'
import { toJson } from '../../server/json.js'
import { clip, count, formatDuration, safe, safeLines } from '../../server/text.js'
import { type CommonOptions, examples, ID_HELP, repeated, wholeNumber } from '../arguments.js'
import { describeError, describeInput, describeValue, preview } from '../describe.js'
import { printedIn } from '../foreground.js'
import { originOf, resolveId } from '../names.js'
import { note, paint, print } from '../output.js'
import { storeAction } from '../store.js'

const CHARACTERS_AT_ONCE = 64 * 1024

interface Options extends CommonOptions {
  follow?: boolean
  after?: number
  turn?: string
  step?: string
  type?: string[]
  path?: string[]
}

export default (command: Command) =>
  command
    .description('Show the events of a session, oldest first. The first column is the SEQ of ID@SEQ.')
    .argument('<id>', ID_HELP)
    .option('-f, --follow', 'keep showing new events')
    .option('--after <seq>', 'begin after this event', wholeNumber)
    .option('--turn <id>', 'only the turn whose id begins so')
    .option('--step <name|number>', 'only steps of this name, or at this place in their turn')
    .option('--type <type>', 'only this type, or family of types such as "step" (repeatable)', repeated)
    .option('--path <path>', 'only the checkpoints and steps that changed this file or folder (repeatable)', repeated)
    .addHelpText(
      'after',
      examples(
        'belay log 3f9a --follow',
        'belay log 3f9a --path src/index.ts',
        'belay log 3f9a --type step.failed --json',
      ),
    )
    .action(storeAction(log))

async function log(store: Store, name: string, options: Options) {
  const { id, loop } = await originOf(store, await resolveId(store, name))
  const { after = 0, follow, json, step, path } = options
  const filters = [byStep(step), path && byPath(store, path), byFields(options)]
  let lines: string[] = []
  let size = 0
  let isEmpty = true
  try {
    // --step and --path depend on earlier events, so they read from the start even with --after.
    for await (const event of (follow ? subscribe : readEvents)(store, id, { after: step || path ? 0 : after })) {
      let isShown = event.seq > after
      for (const filter of filters) if (filter && !(await filter(event))) isShown = false
      if (!isShown) continue
      isEmpty = false
      const line = json ? toJson(event) : lineOf(event, loop)
      lines.push(line)
      size += line.length
      if (!follow && size < CHARACTERS_AT_ONCE) continue
      await print(lines)
      lines = []
      size = 0
    }
  } finally {
    // What comes before a damaged record is still worth seeing.
    await print(lines)
  }
  if (isEmpty && !json) note('No events match.')
}

const stepIdOf = (event: SessionEvent) => ('stepId' in event ? event.stepId : undefined)

const byFields =
  ({ turn, type }: Options) =>
  (event: SessionEvent) =>
    (turn === undefined || ('turnId' in event && event.turnId?.startsWith(turn))) &&
    (type === undefined || type.some((wanted) => `${event.type}.`.startsWith(`${wanted}.`)))

function byStep(wanted: string | undefined) {
  const named = new Set<number | undefined>()
  return (event: SessionEvent) => {
    if (event.type === 'turn.started') named.clear()
    if ((event.type === 'step.started' || event.type === 'ask.opened') && event.name === wanted) named.add(event.stepId)
    const stepId = stepIdOf(event)
    return wanted === undefined || (stepId !== undefined && (named.has(stepId) || String(stepId) === wanted))
  }
}

function byPath(store: Store, paths: string[]) {
  let before: string | undefined
  let changer: number | undefined
  return async (event: SessionEvent) => {
    if (event.type !== 'workspace.checkpointed') {
      // A step's outcome comes straight after its checkpoint.
      const isOutcome = changer !== undefined && stepIdOf(event) === changer
      changer = undefined
      return isOutcome
    }
    const hasChanged = (await diff(store, before ?? event.ref, event.ref, { paths })).length > 0
    before = event.ref
    changer = hasChanged ? event.stepId : undefined
    return hasChanged
  }
}

const COLOURS: Partial<Record<EventType, (text: string) => string>> = {
  'workspace.checkpointed': paint.cyan,
  'workspace.restoring': paint.cyan,
  'turn.completed': paint.green,
  'turn.failed': paint.red,
  'step.failed': paint.red,
  'session.parked': paint.red,
  'ask.opened': paint.magenta,
}

/** A prompt or an answer of an agent, which is shown in full. */
function messageIn(event: SessionEvent, loop: string): string | undefined {
  const text = event.type === 'turn.submitted' ? event.input : event.type === 'turn.completed' && event.output
  return agentOf(loop) && typeof text === 'string' && text ? text : undefined
}

function lineOf(event: SessionEvent, loop: string): string {
  const at = new Date(event.at)
  const time = [at.getHours(), at.getMinutes(), at.getSeconds()].map((part) => String(part).padStart(2, '0')).join(':')
  const type = (COLOURS[event.type] ?? String)(event.type.padEnd(22))
  const where = 'turnId' in event && event.turnId ? [event.turnId.slice(0, 6), stepIdOf(event)] : []
  const details = messageIn(event, loop) ? [] : detailsOf(event, loop)
  const parts = [paint.dim(safe(where.filter((part) => part !== undefined).join('/'))), ...details]
  const seq = paint.yellow(String(event.seq).padStart(4))
  const line = `${seq} ${paint.dim(time)} ${type} ${parts.filter(Boolean).join(' ')}`
  const printed = (printedIn(event)?.text ?? messageIn(event, loop))?.replace(/\r?\n$/, '')
  return printed === undefined ? line.trimEnd() : `${line}\n${safeLines(printed).replace(/^/gm, '     | ')}`
}

function detailsOf(event: SessionEvent, loop: string): (string | false | undefined)[] {
  const shown = (value: unknown) => value !== undefined && preview(value)
  const after = (until: number | undefined) => until !== undefined && `(${formatDuration(until - event.at)})`
  switch (event.type) {
    case 'workspace.checkpointed':
      return [
        event.cause,
        event.ref,
        event.overlapped && '(overlapped)',
        event.torn && `(possibly torn${event.tornFiles ? `: ${safe(event.tornFiles.join(', '))}` : ''})`,
      ]
    case 'workspace.restoring':
      return [event.cause, event.to !== undefined && `to ${event.to}`, event.ref]
    case 'session.created': {
      const { forkOf, parent, workspace } = event
      const origin = forkOf ? `fork of ${forkOf.id}@${forkOf.seq}` : parent && `child of ${parent}`
      return [safe(event.loop), origin && safe(origin), workspace && `in ${safe(workspace.root)}`]
    }
    case 'session.claimed':
      return [safe(`by pid ${event.owner.process.pid} on ${event.owner.process.host}`)]
    case 'session.entered':
      return [event.state, event.error && describeError(event.error)]
    case 'memory.changed':
      return [`keeps ${event.memory.keep}, adds ${count(event.memory.add.length, 'item')}`]
    case 'turn.submitted':
      return [describeInput(loop, event.input)]
    case 'service.started':
      return [clip(event.name, 100), `pid ${event.leader.pid}`]
    case 'service.emitted':
      return [clip(event.name, 100), clip(event.stream, 100), !printedIn(event) && shown(event.data)]
    case 'service.ended':
      return [clip(event.name, 100), event.exitCode === undefined ? 'stopped' : `exit ${event.exitCode}`]
    case 'turn.emitted':
      if (agentOf(loop) && event.name === 'conversation')
        return ['conversation', `(${Object(event.data).entries?.length} lines)`]
      return [clip(event.name, 100), !printedIn(event) && shown(event.data)]
    case 'turn.told':
      return [clip(event.name, 100), event.value !== undefined && `-> ${preview(event.value)}`]
    case 'step.completed':
      return [clip(event.name, 100), event.value !== undefined && `-> ${describeValue(loop, event.value)}`]
    case 'turn.paused':
      return [event.paused ? 'paused' : 'proceeds']
    case 'turn.completed':
      return [shown(event.output)]
    case 'step.started':
      return [clip(event.name, 100), event.attempt > 1 && `(attempt ${event.attempt})`]
    case 'step.spawned':
      return [`pid ${event.leader.pid}`]
    case 'step.failed':
      return [
        clip(event.name, 100),
        describeError(event.error),
        event.retryAt !== undefined && `retries ${after(event.retryAt)}`,
      ]
    case 'sleep.started':
      return [after(event.until)]
    case 'ask.opened':
      return [clip(event.name, 100), `(${event.askId})`, shown(event.data)]
    case 'ask.answered':
      return [shown(event.value)]
    default:
      return ['error' in event && event.error && describeError(event.error)]
  }
}
