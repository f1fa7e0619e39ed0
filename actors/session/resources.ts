import type { Cancellation } from '../../async/waiting.js'
import { heartbeatOf } from '../../coordination/heartbeat.js'
import { type OwnerListener, Ownership } from '../../coordination/ownership.js'
import type { SessionError } from '../../errors.js'
import type { FilesLeft, Workspace } from '../../events/types.js'
import type { StateCache } from '../../journal/state-cache.js'
import { type Journal, suspended } from '../../journal/writer.js'
import type { Ending } from '../../machines/session.js'
import type { Holder } from '../../placement/index.js'
import type { Opener, RigOptions } from '../rig.js'
import { type Telemetry, telemetryFor } from '../telemetry.js'
import { SessionFiles } from './files.js'
import { Services } from './services.js'

/** All that one start or resume has taken, and must give back: the session itself, its folder, the loop's resources. */
export class SessionResources {
  ownership: Ownership | undefined
  /** Set by `open`, which every start and resume calls before it takes anything else. */
  journal!: Journal
  files: SessionFiles | undefined
  filesLeft: FilesLeft | undefined
  readonly telemetry: Telemetry | undefined
  readonly services = new Services(this)
  private readonly releases: ((ending: Ending) => unknown)[] = []

  constructor(
    readonly rig: RigOptions,
    readonly opener: Opener,
    private readonly listener: OwnerListener,
  ) {
    this.telemetry = telemetryFor(rig.loop.name)
  }

  async open(cache: StateCache, start: Cancellation): Promise<Ownership> {
    const { rig } = this
    const ownership = new Ownership(rig.store, cache, this.listener)
    this.ownership = ownership
    this.journal = ownership.journal
    await rig.store.retry(() => heartbeatOf(rig.store).announce(), start)
    return ownership
  }

  /** Reports trouble that is Belay's and not the loop's. The session stops, and stays resumable. */
  suspend(cause: unknown): void {
    this.stop(suspended(this.journal.state.id, cause))
  }

  /** The same, for trouble that has a kind of its own. */
  stop(error: SessionError): void {
    this.listener.failed(error)
  }

  /** Notes something to give back when the session unwinds. */
  onRelease(release: (ending: Ending) => unknown): void {
    this.releases.push(release)
  }

  /** This session, for a placement to take a folder for. */
  get holder(): Holder {
    return {
      store: this.rig.store,
      sessionId: this.journal.state.id,
      onRelease: (release) =>
        this.onRelease(({ isFailedStart }) => {
          const isLost = this.journal.failure?.kind === 'session_lost'
          return release({ isFailedStart, isLost, wasOpened: !!this.files, straggler: this.files?.straggler })
        }),
    }
  }

  openFiles(workspace: Workspace, formerRoots: readonly string[]): void {
    const files = (this.files = new SessionFiles(this.rig.store, this.journal, workspace, this.telemetry, formerRoots))
    this.onRelease(async ({ during, discard = false }) => {
      try {
        if (files.straggler) this.filesLeft = 'busy'
        else if (during === 'live' && !this.journal.failure) this.filesLeft = await files.leave(discard)
      } finally {
        await files.folder.close()
      }
    })
  }

  /** Gives everything back, newest first. Returns what went wrong, which never stops the rest. */
  async releaseAll(ending: Ending): Promise<unknown[]> {
    const faults: unknown[] = []
    for (const release of this.releases.splice(0).reverse()) {
      try {
        await release(ending)
      } catch (fault) {
        faults.push(fault)
      }
    }
    return faults
  }
}
