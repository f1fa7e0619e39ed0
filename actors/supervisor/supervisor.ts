import { createActor, fromPromise, toPromise, waitFor } from 'xstate'
import { ignore } from '../../async/waiting.js'
import { heartbeatOf } from '../../coordination/heartbeat.js'
import { sweepOwners } from '../../coordination/liveness.js'
import { registerVersion } from '../../coordination/versions.js'
import { messageOf, UsageError } from '../../errors.js'
import { type RestartPolicy, supervisorMachine } from '../../machines/supervisor.js'
import { checkOptions, is, type Rules } from '../../options.js'
import { sweepStarts } from '../../placement/index.js'
import type { Store } from '../../store-adapters/store.js'
import { createHandle } from '../handle.js'
import type { Rig, RigOptions } from '../rig.js'
import type { SessionOption } from '../session/options.js'
import type { SessionHandle } from '../session.js'
import { type PoolSettings, type SessionFault, SessionPool, supervisorStopped } from './session-pool.js'
import type { SupervisedState } from './supervised-session.js'

export interface SupervisorOptions {
  /** Milliseconds after which a session that is idle or waiting is put to sleep. Default 60,000. */
  idleAfter?: number
  /** Sessions live at once. At the limit, the one that has been idle longest sleeps. Default 10,000. */
  maxLive?: number
  /** Sessions being started or resumed at once. Default 64, or 8 if they have files. */
  maxStarting?: number
  /** Sessions waiting for a place. Past it, `spawn` and waking inputs are refused with `overloaded`. Default 10,000. */
  maxWaiting?: number
  /** Folders of sleeping sessions to keep. Default 100. */
  maxFolders?: number
  /** Restarts in a row, with no step finishing, before a session is parked. Default 10. */
  maxRestarts?: number
  /** Milliseconds before a restart: `first`, doubling up to `most`. Default 100 and 10,000. */
  backoff?: { first?: number; most?: number }
  /** Told of each fault that a session is restarted or parked for. By default, parking is a warning. */
  onFault?: (fault: SessionFault) => void
}

export interface Supervisor<Input = unknown, Output = unknown> extends AsyncDisposable {
  spawn(...options: SessionOption[]): Promise<SessionHandle<Input, Output>>
  get(id: string): SessionHandle<Input, Output>
  /** How many of its sessions are in each state. */
  stats(): Record<Exclude<SupervisedState, 'gone'>, number>
  /** Lets running steps finish, and leaves open turns to other supervisors. Idempotent. */
  stop(options?: { grace?: number }): Promise<void>
}

const LONGEST_TIMER = 2 ** 31 - 1

const OPTIONS: Rules<SupervisorOptions> = {
  idleAfter: is.duration,
  maxLive: is.atLeast(1),
  maxStarting: is.atLeast(1),
  maxWaiting: is.atLeast(0),
  maxFolders: is.atLeast(0),
  maxRestarts: is.atLeast(0),
  backoff: is.object<SupervisorOptions['backoff'] & {}>({ first: is.duration, most: is.duration }),
  onFault: is.function,
}

function settingsOf({ store, workspace }: RigOptions, options: SupervisorOptions): PoolSettings {
  const { idleAfter = 60_000, onFault = (fault) => warnIfParked(store, fault) } = options
  const {
    maxLive = 10_000,
    maxStarting = workspace ? 8 : 64,
    maxWaiting = 10_000,
    maxFolders = 100,
    maxRestarts = 10,
  } = options
  const { first = 100, most = Math.max(first, 10_000) } = options.backoff ?? {}
  const policy: RestartPolicy = { idleAfter: Math.min(idleAfter, LONGEST_TIMER), maxRestarts, backoff: { first, most } }
  return { policy, maxLive, maxStarting, maxWaiting, maxFolders, onFault }
}

function warnIfParked(store: Store, { id, error, parked }: SessionFault) {
  if (parked)
    store.warn('session_parked', `Session ${id} is parked: ${messageOf(error)}`, { cause: error, sessionId: id })
}

/** Runs a rig's sessions in this process, together with any other supervisors on the same store. */
export async function createSupervisor<Input, Output>(
  rig: Rig<Input, Output>,
  options: SupervisorOptions = {},
): Promise<Supervisor<Input, Output>> {
  if (typeof rig?.newSession !== 'function')
    throw new UsageError('invalid_argument', 'createSupervisor needs a rig, from createRig.')
  const { store, loop, workspace } = rig
  const pool = new SessionPool(rig, settingsOf(rig, checkOptions('createSupervisor', options, OPTIONS)))
  const heartbeat = heartbeatOf(store)
  const supervised = { name: loop.name, version: loop.version }
  async function prepare() {
    await Promise.all([heartbeat.announce(), sweepStarts(store), sweepOwners(store), registerVersion(store, loop)])
    await heartbeat.supervise(supervised, true)
  }
  const actor = createActor(
    supervisorMachine.provide({
      actors: {
        prepare: fromPromise(() => store.retry(prepare)),
        handOver: fromPromise(({ input }) =>
          Promise.all([pool.handOver(input), heartbeat.supervise(supervised, false)]).then(ignore),
        ),
      },
      actions: {
        startReconciling() {
          pool.reconciler.start()
          // A folder that does not exist yet has nothing to count in.
          if (workspace) pool.folders?.adopt(workspace.dir).catch(ignore)
        },
      },
    }),
    { inspect: rig.inspect },
  )
  const running = waitFor(actor, ({ value }) => value === 'running')
  actor.start()
  await running

  const stopped = toPromise(actor)
  const get = (id: string) => createHandle<Input, Output>(store, id, { pool })
  async function stop(given: { grace?: number } = {}) {
    const { grace } = checkOptions('stop', given, { grace: is.duration })
    if (actor.getSnapshot().can({ type: 'stop' })) actor.send({ type: 'stop', grace })
    await stopped
    forgetStore()
  }
  // Otherwise its sessions would close one by one, and it would take back each that has a turn open.
  const forgetStore = store.onClose(() => stop({ grace: 0 }))

  return {
    get,
    stop,
    [Symbol.asyncDispose]: () => stop(),
    async spawn(...given) {
      if (pool.isStopping) throw supervisorStopped()
      pool.checkRoom()
      return get((await pool.add(undefined, given).opened.promise).id)
    },
    stats() {
      const counts = Object.entries(pool.sessions).map(([state, { size }]) => [state, size])
      return Object.fromEntries([...counts, ['parked', pool.parked.size]])
    },
  }
}
