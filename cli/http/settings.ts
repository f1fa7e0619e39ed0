import type { Store, Supervisor } from '../../index.js'

export interface HandlerOptions {
  store: Store
  /** What clients must send as `Authorization: Bearer TOKEN`. */
  token: string
  /** Starts the sessions that name no loop. Without it, all work goes by mail to whichever process runs the session. */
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

export type Settings = HandlerOptions &
  Required<Pick<HandlerOptions, 'maxBodyBytes' | 'heartbeat'>> & { readonly closed: AbortSignal }
