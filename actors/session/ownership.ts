import { ignore } from '../../async/waiting.js'
import { heartbeatOf } from '../../coordination/heartbeat.js'
import { indexEntryOf, putInIndex, reschedule } from '../../coordination/work-index.js'
import { SessionError } from '../../errors.js'
import { currentTurn, isAtRest, type SessionState } from '../../events/state.js'
import type { FilesLeft, SessionEvent, Workspace } from '../../events/types.js'
import { sessionExists } from '../../journal/ids.js'
import { withRetry } from '../../journal/patience.js'
import type { StateCache } from '../../journal/state-cache.js'
import { Journal, suspended } from '../../journal/writer.js'
import type { Holder } from '../../placement/index.js'
import type { Opener, RigOptions, SessionParts, Unwinding } from '../parts.js'
import { type Telemetry, telemetryFor } from '../telemetry.js'
import { SessionFiles } from './files.js'

export interface OwnershipListener {
  recorded(events: readonly SessionEvent[]): void
  committed(events: readonly SessionEvent[], state: SessionState): void
  failed(error: SessionError): void
}

/** One owner's hold on one session: its journal, its files, and all that must be given back. */
export class Ownership implements SessionParts {
  /** Set by `open`, which every start and resume calls before it takes anything. */
  journal!: Journal
  files: SessionFiles | undefined
  filesLeft: FilesLeft | undefined
  readonly telemetry: Telemetry | undefined
  /** Whether the journal has, or is about to have, this owner's first event. */
  hasClaimed = false
  private readonly releases: ((unwinding: Unwinding) => unknown)[] = []
  private isOpen = false
  private isRegistered = false
  private entryRevision: number | undefined

  constructor(
    readonly rig: RigOptions,
    readonly opener: Opener,
    private readonly listener: OwnershipListener,
  ) {
    this.telemetry = telemetryFor(rig.loop.name)
  }

  /** Marks the session as this process's, so that no second start or resume in it gets as far as the journal. */
  async open(cache: StateCache): Promise<void> {
    const { store } = this.rig
    const { id } = cache.state
    const heartbeat = heartbeatOf(store)
    if (heartbeat.running.has(id)) {
      throw cache.state.seq === 0
        ? sessionExists(id)
        : new SessionError('session_busy', `Session ${id} is live in this process. Shut it down first.`)
    }
    heartbeat.running.set(id, () => this.checkOwnership().catch(ignore))
    this.isOpen = true
    this.journal = new Journal(store, cache, {
      recorded: (events) => {
        // Not with the claim itself: of several who race to resume, only the winner belongs in the work index.
        if (!this.isRegistered && this.hasClaimed && currentTurn(this.journal.state)) this.register()
        this.listener.recorded(events)
      },
      committed: (events, state, ms) => {
        this.telemetry?.took('appends', ms)
        this.listener.committed(events, state)
        if (this.journal.failure && this.isRegistered && isAtRest(state)) this.askForLook()
      },
      failed: (error) => this.listener.failed(error),
      // A late batch may have put this owner in the work index in its successor's place.
      overtaken: () => this.isRegistered && !this.isOpen && this.askForLook(),
    })
    await heartbeat.announce()
  }

  suspend(cause: unknown): void {
    this.stop(suspended(this.journal.state.id, cause))
  }

  stop(error: SessionError): void {
    this.listener.failed(error)
  }

  /** Notes something to give back when the session unwinds. */
  hold(release: (unwinding: Unwinding) => unknown): void {
    this.releases.push(release)
  }

  /** This session, for a placement to take a folder for. */
  get holder(): Holder {
    return {
      store: this.rig.store,
      sessionId: this.journal.state.id,
      onRelease: (release) =>
        this.hold(({ isFailedStart }) => {
          const isLost = this.journal.failure?.kind === 'session_lost'
          return release({ isFailedStart, isLost, wasOpened: !!this.files, straggler: this.files?.straggler })
        }),
    }
  }

  holdFiles(workspace: Workspace, formerRoots: readonly string[]): void {
    const files = (this.files = new SessionFiles(this.rig.store, this.journal, workspace, this.telemetry, formerRoots))
    this.hold(async ({ during, discard = false }) => {
      try {
        if (files.straggler) this.filesLeft = 'busy'
        else if (during === 'live' && !this.journal.failure) this.filesLeft = await files.leave(discard)
      } finally {
        await files.folder.close()
      }
    })
  }

  /** Puts the session in the work index before its next append, so that it is found if this process dies. */
  register(): void {
    this.isRegistered = true
    this.journal.prepare(() => this.putInIndex())
  }

  private async putInIndex(expected?: number): Promise<boolean> {
    const { store } = this.rig
    const revision = await putInIndex(store, this.journal.state, { owner: heartbeatOf(store).owner }, expected)
    this.entryRevision = revision ?? this.entryRevision
    return revision !== undefined
  }

  /** For a session that is let go in a long outage. An entry that names a process which is well is never looked at. */
  private askForLook() {
    const { store } = this.rig
    withRetry(store, () => putInIndex(store, this.journal.state, { wakeAt: 0 }), { onStall: ignore }).catch(ignore)
  }

  /** For when others may have taken this owner for gone, and taken over or tidied the work index, or removed a session. */
  private async checkOwnership() {
    const { store } = this.rig
    const { journal } = this
    await withRetry(store, async () => {
      for (let isListed = false; !isListed; ) {
        // Read before the journal, so that the entry of a successor that the journal did not show is not replaced.
        const entry = this.isRegistered ? await store.records.get(indexEntryOf(journal.state)) : undefined
        const { id, incarnation, seq: stored } = journal.cache.state
        const last = await store.logs.last(id, incarnation)
        if (this.hasClaimed && stored > 0 && (last === 0 || last > journal.state.seq)) return journal.markFenced()
        isListed = !this.isRegistered || !this.isOpen || (await this.putInIndex(entry?.revision ?? 0))
      }
    })
  }

  /** Gives everything back, newest first. Returns what went wrong, which never stops the rest. */
  async releaseAll(unwinding: Unwinding): Promise<unknown[]> {
    const faults: unknown[] = []
    for (const release of this.releases.splice(0).reverse()) {
      try {
        await release(unwinding)
      } catch (fault) {
        faults.push(fault)
      }
    }
    return faults
  }

  /** The last act: leaves the work index saying when the session next needs an owner. */
  async leave(wakeAt: number | undefined): Promise<void> {
    if (!this.isOpen) return
    this.isOpen = false
    const { store } = this.rig
    const { journal, entryRevision } = this
    heartbeatOf(store).running.delete(journal.state.id)
    await journal.cache.settled()
    if (entryRevision === undefined || (journal.failure && !journal.isLost)) return
    await withRetry(store, async () => {
      // An entry that is no longer certain is replaced by one that has supervisors look at the journal.
      if (await reschedule(store, journal.state, entryRevision, journal.isLost ? 0 : wakeAt)) return
      if (wakeAt !== undefined && !journal.isLost) await putInIndex(store, journal.state, { wakeAt: 0 })
    }).catch((error: unknown) => {
      this.askForLook()
      throw error
    })
  }
}
