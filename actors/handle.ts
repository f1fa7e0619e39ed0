import { Lock } from '../async/waiting.js'
import { findMessage, post } from '../coordination/mailbox.js'
import { hasKind, SessionError } from '../errors.js'
import { blankState, currentTurn, isUnfinished, type SessionState } from '../events/state.js'
import { copyValue } from '../events/value.js'
import { checkSessionId, turnIdFor } from '../journal/ids.js'
import { readEvents } from '../journal/read.js'
import { StateCache } from '../journal/state-cache.js'
import { randomSegment } from '../store-adapters/records.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { admitMessage } from './backlog.js'
import { checkName, checkSendOptions, checkTurnId } from './checks.js'
import { failedSession, findKeyed, findTurn, followResult, lazySubmission, outputOf, parkedSession } from './results.js'
import type { Lifecycle } from './session/lifecycle.js'
import type { SendOptions, SessionHandle, Submission } from './session.js'
import type { SessionPool } from './supervisor/session-pool.js'
import { checkOutsideTurn } from './turn/caller.js'

/** What this process has of a session. With none of it, a handle works through the store alone. */
export interface Route {
  /** Its owner, whose own handle this is. */
  readonly owner?: Lifecycle
  /** A supervisor's sessions, among which it may be live. */
  readonly pool?: SessionPool
  /** The loop of a session that has been asked for and may not exist yet. */
  readonly loop?: string
}

/** The session has left this process, and its turn goes on under its next owner. */
const hasMovedOn = (error: unknown) =>
  hasKind(error, 'session_closed', 'session_lost', 'session_suspended', 'replay_mismatch')

/** Reaches a session wherever it runs: directly if it is live in `pool`, and otherwise through its mailbox. */
export function createHandle<Input, Output>(
  store: Store,
  id: string,
  { owner, pool, loop }: Route = {},
): SessionHandle<Input, Output> {
  checkStore(store)
  checkSessionId(id)
  const inOrder = new Lock()
  const ownCache = () => (owner?.isLive ? owner.session.journal.cache : undefined)
  /** Resolves once a message has been read, if the session is live here. */
  const posted = () => (owner?.isLive ? owner.inbox?.read() : pool?.posted(id))

  async function look(): Promise<StateCache> {
    const cache = ownCache() ?? (await store.retry(load))
    if (cache.state.state === 'failed') throw failedSession(id, cache.state.error)
    return cache
  }

  async function load(): Promise<StateCache> {
    // The message is looked for first, because it goes only after the journal has come.
    const isAskedFor = loop !== undefined && (await findMessage(store, { id, loop }, 'spawn'))
    return StateCache.load(store, id).catch((error: unknown) => {
      if (!isAskedFor || !(error instanceof SessionError)) throw error
      return new StateCache(store, { ...blankState(id), loop })
    })
  }

  /** The turn that is open or next, even if its input is still in the mail. */
  async function findCurrent(): Promise<{ cache: StateCache; turnId: string | undefined }> {
    const first = await look()
    const open = currentTurn(first.state)
    if (open) return { cache: first, turnId: open.turnId }
    const mailed = await store.retry(() => findMessage(store, first.state, 'input'))
    const cache = mailed ? first : await look()
    return { cache, turnId: (mailed ?? currentTurn(cache.state))?.turnId }
  }

  /** Undefined if the input has certainly not been taken. */
  async function submitDirectly(input: unknown, options: SendOptions) {
    // An input that another process has acknowledged may still be in the mailbox, and comes first.
    await pool?.readMailbox(id)
    const session = pool?.live(id)
    if (!session) return undefined
    const state = session.view.get().context
    const submitted = await session.submit(input, options).catch((error: unknown) => {
      const isUncertain = hasKind(error, 'session_suspended') && options.key === undefined
      if (!hasMovedOn(error) || isUncertain) throw error
    })
    if (!submitted) return undefined
    const { turnId, result } = submitted
    return lazySubmission(turnId, () =>
      result.catch((error: unknown) => {
        if (!hasMovedOn(error)) throw error
        return followResult(store, state, turnId)
      }),
    )
  }

  async function submitByMailbox(input: unknown, options: SendOptions) {
    pool?.checkRoom(id)
    // Every message has a key, so that reading it twice does no harm.
    const key = options.key ?? randomSegment(12)
    const turnId = turnIdFor(key)
    const cache = await look()
    const { state } = cache
    const sent = options.key !== undefined && (await findTurn(store, cache, turnId))
    if (!sent) {
      await admitMessage(store, state, 'input')
      await post(store, state, { type: 'input', turnId, key, input })
      await posted()
    }
    return lazySubmission(turnId, async () => {
      if (typeof sent === 'object') return outputOf(sent)
      if (sent && state.parked) throw parkedSession(id, state.error)
      return followResult(store, state, turnId)
    })
  }

  async function submit(given: Input, options: SendOptions = {}) {
    checkSendOptions(options)
    const input = copyValue(given, 'input')
    const submitted = await inOrder.hold(
      async () => (pool?.live(id) && (await submitDirectly(input, options))) ?? submitByMailbox(input, options),
    )
    return submitted as Submission<Output>
  }

  async function interruptByMailbox(given: string | undefined) {
    const { cache, turnId: current } = await findCurrent()
    const turnId = given ?? current
    const { state } = cache
    // Unless the journal has it open, it has either ended or is behind the current one in the mailbox.
    if (!turnId || (!isUnfinished(state, turnId) && !current)) return
    await post(store, state, { type: 'interrupt', turnId })
    await posted()
  }

  return {
    id,
    submit,

    async send(input, options) {
      checkOutsideTurn(store, id, 'send')
      return (await submit(input, options)).result
    },

    async answer(askId, given) {
      const value = copyValue(given, 'answer')
      const notOpen = () =>
        new SessionError('ask_not_open', `Question ${askId} is not open: it is answered, closed or unknown.`)
      const { state } = await look()
      const by = randomSegment()
      const isOpen = ({ asks }: SessionState) =>
        asks.some((ask) => ask.askId === askId && Date.now() < (ask.until ?? Infinity))
      if (!isOpen(state)) throw notOpen()
      // All answers meet at one message, the owner's own too. An earlier one that has left it is in the journal.
      if (!(await post(store, state, { type: 'answer', askId, value, by }))) throw notOpen()
      const isOpenHere = () => ownCache()?.state.asks.some((ask) => ask.askId === askId)
      const wasOpenHere = isOpenHere()
      await posted()
      // The owner here closed it while this message held the place, so thousands of answers need no read each.
      if (wasOpenHere && isOpenHere() === false) return
      await store.retry(async () => {
        for await (const event of readEvents(store, id, { after: state.seq })) {
          const isEnd = (event.type === 'ask.answered' || event.type === 'ask.closed') && event.askId === askId
          if (isEnd && (event.type === 'ask.closed' || event.by !== by)) throw notOpen()
        }
      })
    },

    async tell(name, given, options = {}) {
      checkName('tell', name)
      checkSendOptions(options, 'tell')
      const value = copyValue(given, 'value to tell')
      const key = `told:${options.key ?? randomSegment(12)}`
      await inOrder.hold(async () => {
        const { cache, turnId } = await findCurrent()
        if (options.key !== undefined && (await findKeyed(store, cache, key))) return
        if (!turnId)
          throw new SessionError('turn_not_open', `Session ${id} has no turn to tell. Send it an input first.`)
        await admitMessage(store, cache.state, 'tell')
        await post(store, cache.state, { type: 'tell', turnId, name, value, key })
        await posted()
      })
    },

    async interrupt(turnId) {
      checkTurnId(turnId)
      const session = pool?.live(id)
      try {
        if (session) return await session.interrupt(turnId)
      } catch (error) {
        if (!hasMovedOn(error)) throw error
      }
      await inOrder.hold(() => interruptByMailbox(turnId))
    },
  }
}

/** A handle on a stored session, for a process that has none of its loop's code. Its owner or a supervisor acts. */
export const connect = <Input = unknown, Output = unknown>(store: Store, id: string): SessionHandle<Input, Output> =>
  createHandle(store, id)
