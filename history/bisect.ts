import { mkdtemp, realpath } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { countdownOf, whenDue } from '../async/waiting.js'
import { HistoryError, messageOf, SnapshotError, UsageError } from '../errors.js'
import type { SessionState } from '../events/state.js'
import { checkOptions, is, type Rules } from '../options.js'
import { type Copy, commandIn } from '../placement/earlier-paths.js'
import { sendSignal, startProcess } from '../process/index.js'
import type { Store } from '../store-adapters/store.js'
import { type Change, diff, openFolder } from '../workspace/index.js'
import { type Checkpoint, type Revision, readRevisions } from './checkpoints.js'

const SKIP_CODE = 125

export type Verdict = 'pass' | 'fail' | 'skip'

/** A command and its arguments, or a function that is given a folder. `true` passes, and `false` fails. */
export type BisectCheck =
  readonly string[] | ((dir: string, checkpoint: Checkpoint) => boolean | Verdict | Promise<boolean | Verdict>)

export type BisectRun = Checkpoint & { readonly verdict: Verdict }

export interface BisectOptions {
  /** The seqs to look between. By default, the first and the last. */
  from?: number | undefined
  to?: number | undefined
  /** Where scratch folders go. By default, the system's temporary folder. */
  dir?: string | undefined
  /** Milliseconds after which a command is killed, and counts as failing. */
  timeout?: number | undefined
  /** Whether a command's output goes to this process's stderr. */
  showOutput?: boolean | undefined
  /** With false, a command sees the files' earlier paths as they are, and is not refused for them. */
  cover?: boolean | undefined
  signal?: AbortSignal | undefined
  /** Told, before a command runs, of the earlier paths at which it will see the scratch folder. */
  onCovered?: ((paths: readonly string[]) => void) | undefined
  onRun?: ((run: BisectRun) => void) | undefined
}

export type Bisection = { readonly runs: readonly BisectRun[] } & (
  | {
      readonly outcome: 'found'
      readonly culprit: Checkpoint
      readonly lastGood: Checkpoint
      readonly changes: Change[]
    }
  | { readonly outcome: 'passes_at_end' | 'fails_at_start'; readonly culprit?: undefined }
)

/** The distinct states that led to a revision, oldest first. It skips what a rewind or a rollback abandoned. */
function lineageOf(latest: Revision, from: number): Checkpoint[] {
  const lineage: Checkpoint[] = []
  for (let at: Revision | undefined = latest; at; at = at.restored ?? at.previous) {
    const later = lineage.at(-1)
    // Two checkpoints with one ref count as one state if their times match too, or if the later is a restore.
    // A restore may set new times, but otherwise a new time is a change that a build tool would see.
    if (later?.ref === at.checkpoint.ref && (later.cause === 'restore' || later.capture === at.checkpoint.capture))
      lineage.pop()
    lineage.push(at.checkpoint)
    if (at.checkpoint.seq <= from) break
  }
  return lineage.reverse()
}

async function runCommand([command = '', ...args]: readonly string[], copy: Copy, options: BisectOptions) {
  const { timeout, signal, showOutput, onCovered } = options
  const { covered, ...placed } = await commandIn(copy, { command, args, cwd: copy.root, env: {} })
  if (covered.length > 0) onCovered?.(covered)
  const child = await startProcess(placed, { stdin: 'empty', output: showOutput ? 2 : 'ignore' })
  const stop = () => sendSignal(-child.tree.leader.pid, 'SIGKILL')
  let cancelTimer: (() => void) | undefined
  signal?.addEventListener('abort', stop)
  try {
    const { isRunnable } = await child.ready.finally(() => signal?.throwIfAborted())
    if (!isRunnable) {
      const advice = 'Name a program on the PATH, or one that every checkpoint has. No shell is used.'
      throw new UsageError('invalid_argument', `Could not run ${command}: there is no such program. ${advice}`)
    }
    child.begin()
    if (timeout) cancelTimer = whenDue(countdownOf(timeout), stop)
    const code = await child.exit
    signal?.throwIfAborted()
    return code === SKIP_CODE ? 'skip' : code === 0
  } finally {
    cancelTimer?.()
    signal?.removeEventListener('abort', stop)
    // A server that one run left behind would answer for the next.
    await child.tree.kill().finally(child.close)
  }
}

/** Each run has a new folder, so that nothing it builds or breaks can affect another. */
async function judge(
  store: Store,
  { workspace, formerRoots: earlier }: SessionState,
  checkpoint: Checkpoint,
  check: BisectCheck,
  options: BisectOptions,
): Promise<Verdict> {
  const { dir: parent = tmpdir(), signal, cover } = options
  const dir = await mkdtemp(join(parent, 'belay-bisect-')).then(
    (made) => realpath(made),
    (cause: unknown) => {
      throw new SnapshotError(
        'write_failed',
        `Could not make a folder in ${parent}: ${messageOf(cause)}. Choose another.`,
        { cause },
      )
    },
  )
  const formerRoots = [...earlier, ...(workspace ? [workspace.root] : [])]
  const folder = openFolder(store, dir, { gitignore: workspace?.gitignore, formerRoots })
  try {
    await folder.seed(checkpoint.ref, { capture: checkpoint.capture, signal })
    const copy = { store, folder, root: dir, formerRoots, version: checkpoint.ref, isOwn: true, cover }
    const answer = await (typeof check === 'function' ? check(dir, checkpoint) : runCommand(check, copy, options))
    if (typeof answer === 'boolean') return answer ? 'pass' : 'fail'
    if (['pass', 'fail', 'skip'].includes(answer)) return answer
    throw new UsageError('invalid_argument', `A check must return true, false or 'skip', not ${String(answer)}.`)
  } finally {
    await folder.remove().finally(() => folder.close())
  }
}

function inconclusive(suspects: readonly Checkpoint[]) {
  const named = suspects.slice(0, 10).map(({ seq, step }) => `${seq}${step ? ` (${step})` : ''}`)
  const where = `at seq ${named.join(', ')}${suspects.length > 10 ? ' or later' : ''}`
  const message = `Skipped runs hide where the check began to fail: ${where}, if at all. Make it pass or fail there.`
  return Object.assign(new HistoryError('bisect_inconclusive', message), { suspects })
}

const OPTIONS: Rules<BisectOptions> = {
  from: is.whole(),
  to: is.whole(1),
  dir: is.string,
  timeout: is.duration,
  showOutput: is.boolean,
  cover: is.boolean,
  signal: is.signal,
  onCovered: is.function,
  onRun: is.function,
}

/** Finds the checkpoint, and so the step, after which a check fails. n checkpoints take at most 1 + ⌈log₂ n⌉ runs. */
export async function bisect(
  store: Store,
  id: string,
  check: BisectCheck,
  options: BisectOptions = {},
): Promise<Bisection> {
  const { from = 1, to, signal, onRun } = checkOptions('bisect', options, OPTIONS)
  if (
    typeof check !== 'function' &&
    !(Array.isArray(check) && check[0] && check.every((word) => typeof word === 'string'))
  )
    throw new UsageError('invalid_argument', "bisect needs a function, or a command such as ['npm', 'test'].")
  const { latest, state } = await readRevisions(store, id, to)
  if (from > state.seq) throw new UsageError('invalid_argument', `from must be a seq up to ${state.seq}, not ${from}.`)
  const lineage = lineageOf(latest, from)
  const runs: BisectRun[] = []

  // The check is known to pass at `good` and to fail at `bad`. Each begins just outside the lineage.
  let [good, bad] = [-1, lineage.length]
  for (let open = [...lineage.keys()]; open.length > 0; ) {
    signal?.throwIfAborted()
    // Test the end first, and then the middle. Skips come in streaks, so after each one, move the guess by the
    // golden section (0.382), which spreads guesses evenly.
    const skips = runs.length - 1 - runs.findLastIndex(({ verdict }) => verdict !== 'skip')
    const share = bad === lineage.length ? 1 : (0.5 + skips * 0.382) % 1
    const index = open[Math.min(Math.floor(open.length * share), open.length - 1)] as number
    const checkpoint = lineage[index] as Checkpoint
    const run = { ...checkpoint, verdict: await judge(store, state, checkpoint, check, options) }
    runs.push(run)
    onRun?.(run)
    if (run.verdict === 'pass') good = index
    if (run.verdict === 'fail') bad = index
    open = open.filter((other) => other > good && other < bad && other !== index)
  }

  if (bad - good > 1) throw inconclusive(lineage.slice(good + 1, bad + 1))
  const [lastGood, culprit] = [lineage[good], lineage[bad]]
  if (!culprit || !lastGood) return { outcome: culprit ? 'fails_at_start' : 'passes_at_end', runs }
  return { outcome: 'found', culprit, lastGood, changes: await diff(store, lastGood.ref, culprit.ref), runs }
}
