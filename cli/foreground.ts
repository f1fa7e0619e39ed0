import {
  diff,
  nameToBytes,
  readEvents,
  type Session,
  type SessionEvent,
  type SessionState,
  type Store,
  subscribe,
} from '../index.js'
import { count, safe, safeLines } from '../server/text.js'
import { noteCommits } from './commits.js'
import { changeLine, note, OutputClosed, printJson, tint, write } from './output.js'
import { exitCodeFor, onStop } from './signals.js'

// For commands that run a session in this process, and show its output as it comes.

export const stateOf = (session: Session): SessionState => session.view.getSnapshot().context

/** What a process printed, if that is what this event holds. */
export function printedIn(event: SessionEvent): { stream: 'stdout' | 'stderr'; text: string } | undefined {
  if ((event.type !== 'turn.emitted' && event.type !== 'service.emitted') || typeof event.data !== 'string')
    return undefined
  const stream = 'stream' in event ? event.stream : event.name
  return stream === 'stdout' || stream === 'stderr' ? { stream, text: event.data } : undefined
}

// oxlint-disable-next-line no-control-regex
const COLOUR_OR_REDRAW = /(\x1b\[[\d;:]*[mK]|\r)/
/** A running command may colour and redraw its own line of a terminal, and do nothing else to it. */
const safeOutput = (text: string) =>
  text
    .split(COLOUR_OR_REDRAW)
    .map((part, index) => (index % 2 ? part : safeLines(part)))
    .join('')

export const NO_COVER_HELP = "leave the files' earlier paths as they are, and refuse nothing for them"

const noted = new Set<string>()
/** Says, once for each path, that commands see the session's copy of the files there. */
export function noteCovered(paths: readonly string[] = []): void {
  const fresh = paths.filter((path) => !noted.has(path))
  for (const path of fresh) noted.add(path)
  if (fresh.length > 0)
    note(tint.dim(`The command sees its copy at ${safe(fresh.join(' and '))} too (--no-cover turns that off).`))
}

/** Passes on a process's output. If its reader has gone, the process gets SIGPIPE, as it would in a shell. */
export async function relayOutput(
  session: Session,
  event: SessionEvent,
  { json, tty }: { json?: boolean; tty?: boolean },
): Promise<void> {
  // A command that has the terminal shows its output itself.
  if (tty) return
  const isCovered = event.type === 'turn.emitted' && event.name === 'covered' && Array.isArray(event.data)
  if (isCovered && !json) noteCovered((event.data as unknown[]).map(String))
  const printed = printedIn(event)
  if (!printed) return
  const stream = json ? process.stderr : process[printed.stream]
  await write(stream.isTTY ? safeOutput(printed.text) : nameToBytes(printed.text), stream).catch((error: unknown) => {
    signalProcesses(session, 'SIGPIPE')
    if (!(error instanceof OutputClosed)) throw error
  })
}

/** Does the work and shuts the session down, while `show` is given every event after a seq, once it is durable. */
export async function runInForeground<T>(
  { store, session, after, discard }: { store: Store; session: Session; after: number; discard?: boolean },
  work: () => Promise<T>,
  show: (event: SessionEvent) => unknown,
): Promise<T> {
  const closed = new AbortController()
  void session.closed.then(() => closed.abort())
  async function follow() {
    for await (const event of subscribe(store, session.id, { after, signal: closed.signal })) {
      await show(event)
      after = event.seq
    }
    const to = stateOf(session).seq
    if (to > after) for await (const event of readEvents(store, session.id, { after, to })) await show(event)
  }
  const [worked, followed] = await Promise.allSettled([work().finally(() => session.shutdown({ discard })), follow()])
  if (worked.status === 'rejected') throw worked.reason
  if (followed.status === 'rejected') throw followed.reason
  return worked.value
}

/** Returns whether there was a process to signal. Each has its own group, so a terminal's Ctrl-C does not reach it. */
function signalProcesses(session: Session, signal: NodeJS.Signals): boolean {
  const { turn, owner } = stateOf(session)
  // A step that was cut off lists the last owner's processes until it restarts. Those may be another machine's pids.
  const ours = (turn?.steps.flatMap((step) => step.leaders) ?? []).filter(({ space }) => space === owner?.process.space)
  return ours.filter(({ pid }) => signalGroup(pid, signal)).length > 0
}

function signalGroup(pid: number, signal: NodeJS.Signals): boolean {
  try {
    return process.kill(-pid, signal)
  } catch {
    return false
  }
}

/**
 * Ctrl-C for a command that owns a session. Until `session` is set, it aborts `signal`. After that a shell command is
 * sent the signal first, and interrupted the next time. Another loop is shut down, with its turn left open, gracefully
 * first. The third time ends this process, which the session survives like any crash.
 */
export class SignalHandler {
  session: Session | undefined
  readonly #start = new AbortController()
  readonly signal: AbortSignal = this.#start.signal

  constructor(how: 'forward' | 'shut down') {
    onStop((signal, times) => {
      const { session } = this
      if (times > 2) process.exit(exitCodeFor(signal))
      if (!session) return this.#start.abort(signal)
      // A failure also reaches the code that awaits the session, which reports it.
      if (how === 'shut down') session.shutdown(times > 1 ? { grace: 0 } : {}).catch(() => {})
      else if (times > 1 || !signalProcesses(session, signal)) session.interrupt().catch(() => {})
    })
  }
}

const CHANGES_SHOWN = 20

/** Says how a command ended, and what it changed since the files were `before`. */
export async function summarize(
  store: Store,
  session: Session,
  before: string | undefined,
  exitCode: number,
  { json }: { json?: boolean },
) {
  const { ref, workspace } = stateOf(session)
  const changed = (hideIgnored: boolean) =>
    before && ref ? store.retry(() => diff(store, before, ref, { hideIgnored })) : []
  const changes = await changed(false)
  if (json) return printJson({ sessionId: session.id, exitCode, changes })
  const shown = await changed(true)
  for (const change of shown.slice(0, CHANGES_SHOWN)) note(changeLine(change, tint))
  if (shown.length > CHANGES_SHOWN) note(tint.dim(`…\tand ${shown.length - CHANGES_SHOWN} more`))
  const ignored = changes.length > shown.length ? `, and ${changes.length - shown.length} ignored` : ''
  const exit = (exitCode === 0 ? tint.green : tint.red)(`exit ${exitCode}`)
  note(`Session ${tint.yellow(session.id)}: ${exit}, ${count(shown.length, 'file')} changed${ignored}`)
  // Commits that were made in place are already home.
  if (before && ref && workspace?.placement === 'per-session') await noteCommits(store, session.id, before, ref)
}
