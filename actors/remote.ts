import { Lock } from '../async/waiting.js'
import { findMessage, post } from '../coordination/mailbox.js'
import { SessionError } from '../errors.js'
import { blankState, currentTurn, isUnfinished, type SessionState } from '../events/state.js'
import { copyValue } from '../events/value.js'
import { checkSessionId, turnIdFor } from '../journal/ids.js'
import { readEvents } from '../journal/read.js'
import { StateCache } from '../journal/state-cache.js'
import { randomSegment } from '../store-adapters/records.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import { admitMessage } from './backlog.js'
import { checkName, checkSendOptions, checkTurnId } from './checks.js'
import type { SendOptions, SessionHandle, Submission } from './handles.js'
import { failedSession, findKeyed, findTurn, followResult, lazySubmission, outputOf, parkedSession } from './results.js'
import { checkOutsideTurn } from './turn/caller.js'

/** How a handle finds the session, and tells its owner that there is mail, if the owner is in this process. */
export interface Route {
  look?(): StateCache | undefined
  posted?(): Promise<void> | undefined
  /** The loop of a session that has been asked for and may not exist yet. */
  loop?: string
}

/** A handle's `send`, from its `submit`. */
export const sender =
  <Input, Output>(store: Store, id: string, submit: SessionHandle<Input, Output>['submit']) =>
  async (input: Input, options?: SendOptions): Promise<Output> => {
    checkOutsideTurn(store, id, 'send')
    return (await submit(input, options)).result
  }

/** A handle that works by mail, so that it needs neither the loop's code nor an owner. */
export function mailboxHandle<Input, Output>(
  store: Store,
  id: string,
  route: Route = {},
): SessionHandle<Input, Output> {
  checkStore(store)
  checkSessionId(id)
  const inOrder = new Lock()

  async function look(): Promise<StateCache> {
    const cache = route.look?.() ?? (await store.retry(load))
    if (cache.state.state === 'failed') throw failedSession(id, cache.state.error)
    return cache
  }

  async function load(): Promise<StateCache> {
    const { loop } = route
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

  async function submit(given: Input, options: SendOptions = {}): Promise<Submission<Output>> {
    checkSendOptions(options)
    const input = copyValue(given, 'input')
    // Every message has a key, so that reading it twice does no harm.
    const key = options.key ?? randomSegment(12)
    const turnId = turnIdFor(key)
    return inOrder.hold(async () => {
      const cache = await look()
      const { state } = cache
      const sent = options.key !== undefined && (await findTurn(store, cache, turnId))
      if (!sent) {
        await admitMessage(store, state, 'input')
        await post(store, state, { type: 'input', turnId, key, input })
        await route.posted?.()
      }
      return lazySubmission(turnId, async () => {
        if (typeof sent === 'object') return outputOf(sent) as Output
        if (sent && state.parked) throw parkedSession(id, state.error)
        return (await followResult(store, state, turnId)) as Output
      })
    })
  }

  return {
    id,
    submit,
    send: sender(store, id, submit),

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
      const isOpenHere = () => route.look?.()?.state.asks.some((ask) => ask.askId === askId)
      const wasOpenHere = isOpenHere()
      await route.posted?.()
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
        await route.posted?.()
      })
    },

    interrupt: (given) =>
      inOrder.hold(async () => {
        checkTurnId(given)
        const { cache, turnId: current } = await findCurrent()
        const turnId = given ?? current
        const { state } = cache
        // Unless the journal has it open, it has either ended or is behind the current one in the mail.
        if (!turnId || (!isUnfinished(state, turnId) && !current)) return
        await post(store, state, { type: 'interrupt', turnId })
        await route.posted?.()
      }),
  }
}

/** A handle on a stored session, for a process that has none of its loop's code. Its owner or a supervisor acts. */
export const connect = <Input = unknown, Output = unknown>(store: Store, id: string): SessionHandle<Input, Output> =>
  mailboxHandle(store, id)
