import { resolve } from 'node:path'
import { hasKind } from '../errors.js'
import { checkSessionId } from '../journal/ids.js'
import { checkOptions, is, type Rules } from '../options.js'
import { WORKSPACE_OPTIONS, type WorkspaceOptions } from '../placement/index.js'
import { checkStore } from '../store-adapters/store.js'
import type { Session } from './handles.js'
import { checkLoop } from './loop.js'
import type { Opener, ResumeOptions, RigOptions } from './parts.js'
import { Controller } from './session/controller.js'
import { FirstStart } from './session/first-start.js'
import { Lifecycle } from './session/lifecycle.js'
import { readOptions, type SessionOption, signalsIn } from './session/options.js'
import { Resuming } from './session/resumption.js'

/** A store, a loop and a place for files: all that sessions of one kind have in common. */
export interface Rig<Input = unknown, Output = unknown, Root = string | undefined> extends RigOptions<Input, Output> {
  newSession(...options: SessionOption[]): Promise<Session<Input, Output, Root>>
  /** Takes over a stored session, and carries on any open turn. */
  resumeSession(id: string, options?: ResumeOptions): Promise<Session<Input, Output, Root>>
}

export const opener: Opener = {
  async start(rig, options, hooks) {
    const parsed = readOptions(options)
    const life = new Lifecycle(rig, opener, (ownership) => new FirstStart(ownership, parsed), { isOwed: hooks?.isOwed })
    await life.open(signalsIn(parsed))
    return new Controller(life, hooks)
  },

  async resume(rig, id, options = {}, hooks) {
    checkSessionId(id)
    for (let isRetry = false; ; isRetry = true) {
      const life = new Lifecycle(rig, opener, (ownership) => new Resuming(ownership, id, options), options)
      try {
        await life.open(options.signal ? [options.signal] : [])
        return new Controller(life, hooks)
      } catch (error) {
        // The append that came first may have been the last owner's farewell, and not a rival's claim.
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
