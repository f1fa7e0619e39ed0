import { resolve } from 'node:path'
import type { InspectionEvent } from 'xstate'
import { hasKind } from '../errors.js'
import { checkSessionId } from '../journal/ids.js'
import { checkOptions, is, type Rules } from '../options.js'
import { WORKSPACE_OPTIONS, type WorkspaceOptions } from '../placement/index.js'
import { checkStore, type Store } from '../store-adapters/store.js'
import type { Progress } from '../workspace/index.js'
import { checkLoop, type Loop } from './loop.js'
import { Controller } from './session/controller.js'
import { FirstStart } from './session/first-start.js'
import { Lifecycle } from './session/lifecycle.js'
import { readOptions, type SessionOption, signalsIn } from './session/options.js'
import { Resuming } from './session/resumption.js'
import type { Session } from './session.js'

export interface RigOptions<Input = unknown, Output = unknown> {
  readonly store: Store
  readonly loop: Loop<Input, Output>
  /** Without it, sessions have no files. */
  readonly workspace?: WorkspaceOptions
  /** Values to mask in recorded output, besides those of environment variables that are named like secrets. */
  readonly secrets?: readonly string[]
  /** Told how far the writing of a session's files has come. */
  readonly onProgress?: (progress: Progress) => void
  /** XState's inspector, given the events of each session's actors. */
  readonly inspect?: ((event: InspectionEvent) => void) | { next?: (event: InspectionEvent) => void }
}

export interface ResumeOptions {
  /** Cancels the resume only. */
  readonly signal?: AbortSignal
  /** Your word that the last owner of an exclusive root is dead, where Belay cannot see that for itself. */
  readonly force?: boolean
}

export interface Resumption extends ResumeOptions {
  /** Refuse at once unless the owner is known to be gone, instead of watching its heartbeat. */
  readonly refusesAtOnce?: boolean
  /** Own the session to work on its files, without starting its loop or its turns. */
  readonly isPassive?: boolean
}

export interface SessionHooks {
  /** A first start that was promised to someone else, whom this process's own troubles must not cost the session. */
  readonly isOwed?: boolean
  /** Called when the session may have become idle or busy. */
  onActivity?(isIdle: boolean): void
  /** Called when a step or a turn has an outcome. */
  onProgress?(): void
}

/** A store, a loop and a place for files: all that sessions of one kind have in common. */
export interface Rig<Input = unknown, Output = unknown, Root = string | undefined> extends RigOptions<Input, Output> {
  newSession(...options: SessionOption[]): Promise<Session<Input, Output, Root>>
  /** Takes over a stored session, and carries on any open turn. */
  resumeSession(id: string, options?: ResumeOptions): Promise<Session<Input, Output, Root>>
}

export type Opener = typeof opener

/** Starts and resumes the sessions of any rig. Each session is handed it, so that a turn can have child sessions. */
export const opener = {
  async start(rig: RigOptions, options: readonly unknown[], hooks?: SessionHooks): Promise<Controller> {
    const parsed = readOptions(options)
    const life = new Lifecycle(rig, opener, (session) => new FirstStart(session, parsed), { isOwed: hooks?.isOwed })
    await life.open(signalsIn(parsed))
    return new Controller(life, hooks)
  },

  async resume(rig: RigOptions, id: string, options: Resumption = {}, hooks?: SessionHooks): Promise<Controller> {
    checkSessionId(id)
    for (let isRetry = false; ; isRetry = true) {
      const life = new Lifecycle(rig, opener, (session) => new Resuming(session, id, options), options)
      try {
        await life.open(options.signal ? [options.signal] : [])
        return new Controller(life, hooks)
      } catch (error) {
        // The append that came first may have been the last owner's release, and not a rival's claim.
        if (isRetry || !hasKind(error, 'session_busy') || !hasKind(error.cause, 'session_lost')) throw error
      }
    }
  },
}

const RIG_OPTIONS: Rules<RigOptions> = {
  store: is.required(is.anything),
  loop: is.required(is.anything),
  workspace: is.object(WORKSPACE_OPTIONS),
  secrets: is.strings,
  onProgress: is.function,
  inspect: is.observer,
}

export function createRig<Input, Output>(
  options: RigOptions<Input, Output> & { workspace: WorkspaceOptions },
): Rig<Input, Output, string>
export function createRig<Input, Output>(options: RigOptions<Input, Output>): Rig<Input, Output>
export function createRig<Input, Output>(options: RigOptions<Input, Output>): Rig<Input, Output> {
  // Another rig may be spread into the options.
  const { newSession: _new, resumeSession: _resume, ...own } = { ...options } as RigOptions & Record<string, unknown>
  checkOptions<RigOptions>('createRig', own, RIG_OPTIONS)
  checkStore(options?.store)
  checkLoop(options.loop)
  const { workspace, secrets = [] } = options
  const rig: Rig<Input, Output> = Object.freeze({
    ...options,
    workspace: workspace && Object.freeze({ ...workspace, dir: resolve(workspace.dir) }),
    secrets: Object.freeze([...secrets]),
    newSession: (...given: SessionOption[]) => opener.start(rig, given) as Promise<Session<Input, Output>>,
    async resumeSession(id: string, given: ResumeOptions = {}) {
      const { signal, force } = checkOptions('resumeSession', given, { signal: is.signal, force: is.boolean })
      return opener.resume(rig, id, { signal, force }) as Promise<Session<Input, Output>>
    },
  })
  return rig
}
