import type { Cancellation } from '../async/waiting.js'
import type { Store, Supervisor } from '../index.js'
import { is, type Rules, rule } from '../options.js'

export const DEFAULT_BODY_BYTES = 8 * 1024 * 1024

export interface HandlerOptions {
  store: Store
  /** What clients must send as `Authorization: Bearer TOKEN`. */
  token: string
  /** Starts the sessions that name no loop. Without it, work goes as messages to the process that runs a session. */
  supervisor?: Supervisor<never>
  /** Where it is mounted, such as `/belay`. */
  basePath?: string
  /** The names that it answers to, besides those of loopback. */
  hosts?: readonly string[]
  /** Other origins whose pages may call the API. */
  origins?: readonly string[]
  /** Default 8 MiB. */
  maxBodyBytes?: number
  /** Milliseconds between the comments that keep a quiet stream open. Default 15,000. */
  heartbeat?: number
}

export const HANDLER_OPTIONS: Rules<HandlerOptions> = {
  store: is.required(is.having<Store>('onClose', 'the result of openStore')),
  token: is.required(is.string),
  supervisor: is.having<Supervisor<never>>('spawn', 'the result of createSupervisor'),
  basePath: rule('a path such as /belay', (path) => typeof path === 'string' && /^(\/[\w.~-]+)*\/?$/.test(path)),
  hosts: is.strings,
  origins: is.strings,
  maxBodyBytes: is.positive,
  heartbeat: is.positive,
}

export type Settings = HandlerOptions &
  Required<Pick<HandlerOptions, 'maxBodyBytes' | 'heartbeat'>> & { readonly closing: Cancellation }
