import { BelayWarning, hasKind, messageOf } from '../errors.js'

/** The same words are printed again only after this long. */
const QUIET_MS = 60_000
const MAX_REMEMBERED = 1000

export type Warn = (
  kind: BelayWarning['kind'],
  message: string,
  details?: { cause?: unknown; sessionId?: string | undefined },
) => void

/** Makes a store's `warn`. Without a listener, or if that throws, a warning goes to Node's own. */
export function warner(onWarning: ((warning: BelayWarning) => void) | undefined): Warn {
  const printedAt = new Map<string, number>()
  function print(warning: BelayWarning) {
    if (performance.now() - (printedAt.get(warning.message) ?? -Infinity) < QUIET_MS) return
    if (printedAt.size >= MAX_REMEMBERED) printedAt.clear()
    printedAt.set(warning.message, performance.now())
    // Node prints a `detail` below the message. Only the stack of a loop's own error is worth that.
    const detail = warning.kind === 'unhandled_error' ? (warning.cause as Error).stack : undefined
    process.emitWarning(Object.assign(warning, { detail }))
  }
  return (kind, message, { cause, sessionId } = {}) => {
    const warning = Object.assign(new BelayWarning(kind, message, { cause }), { sessionId })
    try {
      ;(onWarning ?? print)(warning)
    } catch (error) {
      print(warning)
      print(new BelayWarning('callback_threw', `onWarning threw: ${messageOf(error)}`, { cause: error }))
    }
  }
}

/** For `catch`: says what the failure means, and then what it was. A store that has closed is no news. */
export const warnOf =
  (store: { readonly warn: Warn }, kind: BelayWarning['kind'], what: string) => (cause: unknown) => {
    if (!hasKind(cause, 'store_closed')) store.warn(kind, `${what}: ${messageOf(cause)}`, { cause })
  }
