import { inLanes } from '../../async/iterables.js'
import { countdownOf, whenDue } from '../../async/waiting.js'
import { removeSession, type Store, UsageError } from '../../index.js'
import { formatDuration } from '../../server/text.js'
import { type KillPoint, type Note, type Plan, type Reply, readNotes } from './job.js'
import { launch } from './launch.js'
import { type Difference, differences } from './outcome.js'
import { findSteps, type StepFindings, sessionsIn } from './steps.js'

export interface Case extends KillPoint, StepFindings {
  /**
   * `once`: it differs, as it may when a `once` step is cut off. `not_reached`: this run made fewer appends.
   * `different` and `failed` are failures.
   */
  readonly status: 'same' | 'once' | 'not_reached' | 'different' | 'failed'
  readonly differences: Difference[]
  readonly error?: string
}

export interface Report {
  readonly ok: boolean
  /** How many appends a run with no crash makes. */
  readonly appends: number
  /** Why the loop could not be run even with no crash. */
  readonly error?: string
  /** How two runs with no crash differ. If they do, no case is run. */
  readonly unstable: Difference[]
  readonly cases: Case[]
}

export interface Settings {
  readonly jobs: number
  /** Milliseconds for a case, with both of its processes. */
  readonly timeout: number
  readonly signal: AbortSignal
  /** The only append to kill around. */
  readonly append?: number
}

export const isFailure = ({ status }: Case) => status === 'different' || status === 'failed'
const wasKilled = (notes: readonly Note[]) => notes.some(({ type }) => type === 'killed')

const pointsAround = (append: number): KillPoint[] => [
  { append, when: 'before' },
  { append, when: 'after' },
]

async function runOnce(store: Store, plan: Plan, settings: Settings, label: string, killAt?: KillPoint) {
  const job = { ...plan, sessionId: `${plan.name}-${label}`, killAt }
  const tooLong = new AbortController()
  const message = `It did not end within ${formatDuration(settings.timeout)}. If it needs longer, raise --timeout.`
  const cancelTimer = whenDue(countdownOf(settings.timeout), () => tooLong.abort(new Error(message)))
  const signal = AbortSignal.any([settings.signal, tooLong.signal])
  try {
    let reply = await launch(job, signal)
    if (wasKilled(readNotes(job))) reply = await launch({ ...job, killAt: undefined }, signal)
    const notes = readNotes(job)
    return { reply, notes, steps: await findSteps(store, notes, job.sessionId) }
  } finally {
    cancelTimer()
    for (const id of sessionsIn(readNotes(job)))
      if ((await store.logs.last(id)) > 0) await removeSession(store, id, { force: true })
  }
}

function differencesIn(expected: Reply, actual: Reply): Difference[] {
  if ('error' in expected || 'error' in actual) return []
  // Fill in the modes that only one run has, so that a missing file is not reported twice.
  const modesOf = (modes: object) => ({ modes: { ...actual.modes, ...expected.modes, ...modes } })
  return differences(
    { ...expected.outcome, ...modesOf(expected.modes) },
    { ...actual.outcome, ...modesOf(actual.modes) },
  )
}

function judge(point: KillPoint, expected: Reply, { reply, notes, steps }: Awaited<ReturnType<typeof runOnce>>): Case {
  const found = { ...point, ...steps, differences: differencesIn(expected, reply) }
  if ('error' in reply) return { ...found, status: 'failed', error: reply.error }
  if (steps.reranRecorded.length > 0) return { ...found, status: 'failed', error: 'A recorded step ran again.' }
  if (found.differences.length > 0) return { ...found, status: steps.unknownOutcome.length > 0 ? 'once' : 'different' }
  return { ...found, status: wasKilled(notes) ? 'same' : 'not_reached' }
}

/** Runs the loop twice untouched, and then once for each side of each append. */
export async function runCases(store: Store, plan: Plan, settings: Settings): Promise<Report> {
  const { reply: expected, notes } = await runOnce(store, plan, settings, 'first')
  const appends = notes.filter(({ type }) => type === 'append').length
  const again = 'error' in expected ? expected : (await runOnce(store, plan, settings, 'second')).reply
  const unstable = differencesIn(expected, again)
  const cases: Case[] = []
  if ('error' in again) return { ok: false, appends, error: again.error, unstable, cases }
  if (unstable.length > 0) return { ok: false, appends, unstable, cases }

  if ((settings.append ?? 0) > appends)
    throw new UsageError('invalid_argument', `The loop makes ${appends} appends. Give --append one of those.`)

  async function runCase(point: KillPoint) {
    if (settings.signal.aborted) return
    const run = await runOnce(store, plan, settings, `${point.when}-${point.append}`, point)
    const result = judge(point, expected, run)
    if (point.append <= appends || result.status !== 'not_reached') cases.push(result)
    // Timing decides which events share an append, so another run may make more of them than the first did.
    if (point.append > appends && point.when === 'after' && wasKilled(run.notes))
      for (const next of pointsAround(point.append + 1)) await runCase(next)
  }
  const chosen = settings.append ? [settings.append] : Array.from({ length: appends + 1 }, (_, index) => index + 1)
  await inLanes(chosen.flatMap(pointsAround), settings.jobs, runCase)
  cases.sort((a, b) => a.append - b.append || b.when.localeCompare(a.when))
  return { ok: !cases.some(isFailure), appends, unstable, cases }
}
