import { Lock } from '../../async/waiting.js'
import { hasKind } from '../../errors.js'
import type { Store } from '../../store-adapters/store.js'
import type { SendOptions, Session, SessionHandle, Submission } from '../handles.js'
import { mailboxHandle, sender } from '../remote.js'
import { followResult, lazySubmission } from '../results.js'

/** A supervisor's sessions, as its handles see them. */
export interface Locals {
  /** The session, if it is live here. */
  live(id: string): Session | undefined
  /** Throws if there is no room for one more session to wait for a place. */
  checkRoom(id: string): void
  readMailbox(id: string): Promise<void> | undefined
  /** There is mail for a session. Resolves once it has been read, if the session is live here. */
  posted(id: string): Promise<void> | undefined
}

/** The session has left this process, and its turn goes on under its next owner. */
const hasMovedOn = (error: unknown) =>
  hasKind(error, 'session_closed', 'session_lost', 'session_suspended', 'replay_mismatch')

/** A handle that goes straight to a session that is live here, and otherwise by mail. */
export function supervisedHandle(store: Store, id: string, locals: Locals): SessionHandle {
  const byMailbox = mailboxHandle(store, id, { posted: () => locals.posted(id) })
  const inOrder = new Lock()

  /** Undefined if the input has certainly not been taken. */
  async function submitHere(session: Session, input: unknown, options?: SendOptions) {
    const state = session.view.get().context
    const submitted = await session.submit(input, options).catch((error: unknown) => {
      const isUncertain = hasKind(error, 'session_suspended') && options?.key === undefined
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

  const submit = (input: unknown, options?: SendOptions): Promise<Submission<unknown>> =>
    inOrder.hold(async () => {
      // An input that another process has acknowledged may still be in the mail, and comes first.
      if (locals.live(id)) await locals.readMailbox(id)
      const session = locals.live(id)
      const submitted = session && (await submitHere(session, input, options))
      if (submitted) return submitted
      locals.checkRoom(id)
      return byMailbox.submit(input, options)
    })

  return {
    ...byMailbox,
    submit,
    send: sender(store, id, submit),
    interrupt: (turnId) =>
      (locals.live(id) ?? byMailbox).interrupt(turnId).catch((error: unknown) => {
        if (!hasMovedOn(error)) throw error
        return byMailbox.interrupt(turnId)
      }),
  }
}
