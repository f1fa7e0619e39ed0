import { type RunningStep, rootsBehind, type SessionState } from './state.js'
import type { MemoryChange, Phase, SessionEvent } from './types.js'

type Draft = { -readonly [K in keyof SessionState]: SessionState[K] }

/**
 * The state after these events. Pure: `before` is not changed, and no clock, store or user code is involved.
 * It takes many events at once so that a long memory is copied once, not once a turn.
 */
export function fold(before: SessionState, events: readonly SessionEvent[]): SessionState {
  const draft = copyOf(before)
  for (const event of events) {
    draft.seq = event.seq
    draft.at = event.at
    apply(draft, event)
    if ('memory' in event && event.memory) draft.memory = changeMemory(draft.memory, event.memory, before.memory)
  }
  return draft
}

/** By name, because spreading what was itself spread is slow in V8, and costs 8% of the turns a second. */
function copyOf(from: SessionState): Draft {
  const { id, incarnation, seq, at, createdAt, loop, labels, parent, forkOf } = from
  const { state, lifecycle, hasBeenLive, owner, error, parked, wakeAt } = from
  const { workspace, formerRoots, ref, capture, tornFiles, restoring, restoringCapture, filesLeft } = from
  const { memory, queue, turn, asks, told, turnsEnded, services } = from
  // biome-ignore format: one line for each of those above
  return {
    id, incarnation, seq, at, createdAt, loop, labels, parent, forkOf,
    state, lifecycle, hasBeenLive, owner, error, parked, wakeAt,
    workspace, formerRoots, ref, capture, tornFiles, restoring, restoringCapture, filesLeft,
    memory, queue, turn, asks, told, turnsEnded, services,
  }
}

function changeMemory(memory: readonly unknown[], { keep, add }: MemoryChange, shared: readonly unknown[]) {
  const own = memory === shared || keep < memory.length ? memory.slice(0, keep) : (memory as unknown[])
  for (const item of add) own.push(item)
  return own
}

const without = <T extends { stepId: number }>(items: readonly T[], stepId: number) =>
  items.filter((item) => item.stepId !== stepId)

/** Replaces the draft's fields, and never changes what they held. */
function apply(state: Draft, event: SessionEvent): void {
  const { turn } = state
  switch (event.type) {
    case 'workspace.checkpointed':
      state.ref = event.ref
      state.capture = event.capture
      state.tornFiles = event.tornFiles ?? []
      if (event.cause === 'restore') state.restoring = state.restoringCapture = undefined
      return
    case 'workspace.restoring':
      state.restoring = event.ref
      state.restoringCapture = event.capture
      return
    case 'session.created': {
      const { at: createdAt, incarnation, loop, labels, owner, workspace, parent, forkOf } = event
      const lifecycle = Object.entries(event.entered).map(([phase, at]) => ({ state: phase as Phase, at }))
      Object.assign(state, { createdAt, incarnation, loop, labels, owner, workspace, parent, forkOf, lifecycle })
      state.formerRoots = event.formerRoots ?? []
      return
    }
    case 'session.claimed':
      // The processes of an imported session belong to the original, which may still be running.
      if (state.owner?.store !== event.owner.store) {
        state.turn = turn && { ...turn, steps: turn.steps.map((step) => ({ ...step, leaders: [] })) }
        state.services = []
      }
      state.owner = event.owner
      state.formerRoots = rootsBehind(state, event.workspace?.root)
      state.workspace = event.workspace
      state.state = 'resolvingOptions'
      state.lifecycle = [{ state: 'resolvingOptions', at: event.at }]
      state.parked = false
      state.error = state.wakeAt = state.filesLeft = undefined
      return
    case 'session.entered':
      state.state = event.state
      state.lifecycle = state.lifecycle.concat({ state: event.state, at: event.at })
      state.hasBeenLive ||= event.state === 'live'
      state.error = event.error
      state.wakeAt = event.wakeAt
      state.filesLeft = event.files
      return
    case 'session.parked':
      state.parked = true
      state.error = event.error
      return
    case 'memory.changed':
    case 'turn.emitted':
    case 'service.emitted':
      return
    case 'service.started':
      state.services = state.services.concat({ name: event.name, leader: event.leader })
      return
    case 'service.ended':
      state.services = state.services.filter(({ name }) => name !== event.name)
      return
    case 'turn.submitted':
      state.queue = state.queue.concat({ turnId: event.turnId, input: event.input, key: event.key })
      return
    case 'turn.started': {
      const { turnId, seq, version } = event
      const { input, key } = state.queue[0] ?? {}
      state.turn = { turnId, input, key, seq, version, interrupted: false, paused: false, steps: [], sleeps: [] }
      state.queue = state.queue.slice(1)
      return
    }
    case 'turn.told':
      state.told = state.told.concat({ turnId: event.turnId, name: event.name, value: event.value })
      return
    case 'turn.paused':
      state.turn = turn && { ...turn, paused: event.paused }
      return
    case 'turn.interrupted':
      state.turn = turn && { ...turn, interrupted: true }
      return
    case 'turn.completed':
    case 'turn.failed': {
      const isOther = ({ turnId }: { turnId: string }) => turnId !== event.turnId
      state.told = state.told.filter(isOther)
      state.turnsEnded++
      if (turn?.turnId !== event.turnId) state.queue = state.queue.filter(isOther)
      else [state.turn, state.asks] = [undefined, []]
      return
    }
    case 'step.started': {
      const { stepId, name, attempt } = event
      state.turn = turn && { ...turn, steps: [...without(turn.steps, stepId), { stepId, name, attempt, leaders: [] }] }
      return
    }
    case 'step.spawned': {
      const withLeader = (step: RunningStep) =>
        step.stepId === event.stepId ? { ...step, leaders: [...step.leaders, event.leader] } : step
      state.turn = turn && { ...turn, steps: turn.steps.map(withLeader) }
      return
    }
    case 'step.completed':
    case 'step.failed':
      if (event.type === 'step.failed' && event.retryAt !== undefined) return
      state.turn = turn && { ...turn, steps: without(turn.steps, event.stepId) }
      return
    case 'sleep.started':
      state.turn = turn && { ...turn, sleeps: turn.sleeps.concat({ stepId: event.stepId, until: event.until }) }
      return
    case 'sleep.ended':
      state.turn = turn && { ...turn, sleeps: without(turn.sleeps, event.stepId) }
      return
    case 'ask.opened': {
      const { askId, turnId, stepId, name, data, until } = event
      if (event.fresh) state.told = state.told.filter((said) => said.turnId !== turnId || said.name !== name)
      state.asks = state.asks.concat({ askId, turnId, stepId, name, data, until })
      return
    }
    case 'ask.answered': {
      const asked = state.asks.find(({ askId }) => askId === event.askId)
      const used = event.by ? undefined : state.told.find((t) => t.turnId === event.turnId && t.name === asked?.name)
      state.asks = without(state.asks, event.stepId)
      state.told = state.told.filter((told) => told !== used)
      return
    }
    case 'ask.closed':
      state.asks = without(state.asks, event.stepId)
      return
  }
  event satisfies never
}
