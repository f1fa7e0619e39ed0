import type { OpenTurn, RunningStep, SessionState } from './state.js'
import type { MemoryChange, Phase, SessionEvent } from './types.js'

type Draft = { -readonly [K in keyof SessionState]: SessionState[K] }

/**
 * The state after these events. Pure: `before` is not changed, and no clock, store or user code is involved.
 * It takes many events at once so that a long memory is copied once, not once a turn.
 */
export function fold(before: SessionState, events: readonly SessionEvent[]): SessionState {
  const draft: Draft = { ...before }
  for (const event of events) {
    draft.seq = event.seq
    draft.at = event.at
    Object.assign(draft, changesOf(draft, event))
    if ('memory' in event && event.memory) draft.memory = changeMemory(draft.memory, event.memory, before.memory)
  }
  return draft
}

function changeMemory(memory: readonly unknown[], { keep, add }: MemoryChange, shared: readonly unknown[]) {
  const own = memory === shared || keep < memory.length ? memory.slice(0, keep) : (memory as unknown[])
  for (const item of add) own.push(item)
  return own
}

const without = <T extends { stepId: number }>(items: readonly T[], stepId: number) =>
  items.filter((item) => item.stepId !== stepId)

const inTurn = ({ turn }: SessionState, change: (turn: OpenTurn) => Partial<OpenTurn>) =>
  turn && { turn: { ...turn, ...change(turn) } }

const inSteps = (state: SessionState, change: (step: RunningStep) => RunningStep) =>
  inTurn(state, ({ steps }) => ({ steps: steps.map(change) }))

function changesOf(state: SessionState, event: SessionEvent): Partial<SessionState> | undefined {
  switch (event.type) {
    case 'workspace.checkpointed':
      return { ref: event.ref, restoring: event.cause === 'restore' ? undefined : state.restoring }
    case 'workspace.restoring':
      return { restoring: event.ref }
    case 'session.created': {
      const { at: createdAt, loop, labels, owner, workspace, parent, forkOf } = event
      const lifecycle = Object.entries(event.entered).map(([phase, at]) => ({ state: phase as Phase, at }))
      return { createdAt, loop, labels, owner, workspace, parent, forkOf, lifecycle }
    }
    case 'session.claimed':
      return {
        // The processes of an imported session belong to the original, which may still be running.
        ...(state.owner?.store !== event.owner.store && inSteps(state, (step) => ({ ...step, leaders: [] }))),
        owner: event.owner,
        workspace: event.workspace,
        state: 'resolvingOptions',
        lifecycle: [{ state: 'resolvingOptions', at: event.at }],
        error: undefined,
        parked: false,
        wakeAt: undefined,
        filesLeft: undefined,
      }
    case 'session.entered':
      return {
        state: event.state,
        lifecycle: [...state.lifecycle, { state: event.state, at: event.at }],
        hasBeenLive: state.hasBeenLive || event.state === 'live',
        error: event.error,
        wakeAt: event.wakeAt,
        filesLeft: event.files,
      }
    case 'session.parked':
      return { parked: true, error: event.error }
    case 'memory.changed':
    case 'turn.emitted':
      return undefined
    case 'turn.submitted':
      return { queue: [...state.queue, { turnId: event.turnId, input: event.input, key: event.key }] }
    case 'turn.started': {
      const { turnId, seq, version } = event
      const { input, key } = state.queue[0] ?? {}
      const turn = { turnId, input, key, seq, version, interrupted: false, paused: false, steps: [], sleeps: [] }
      return { turn, queue: state.queue.slice(1) }
    }
    case 'turn.told':
      return { told: [...state.told, { turnId: event.turnId, name: event.name, value: event.value }] }
    case 'turn.paused':
      return inTurn(state, () => ({ paused: event.paused }))
    case 'turn.interrupted':
      return inTurn(state, () => ({ interrupted: true }))
    case 'turn.completed':
    case 'turn.failed': {
      const isOther = ({ turnId }: { turnId: string }) => turnId !== event.turnId
      const ended = { told: state.told.filter(isOther), turnsEnded: state.turnsEnded + 1 }
      return state.turn?.turnId === event.turnId
        ? Object.assign(ended, { turn: undefined, asks: [] })
        : Object.assign(ended, { queue: state.queue.filter(isOther) })
    }
    case 'step.started': {
      const { stepId, name, attempt } = event
      return inTurn(state, ({ steps }) => ({
        steps: [...without(steps, stepId), { stepId, name, attempt, leaders: [] }],
      }))
    }
    case 'step.spawned':
      return inSteps(state, (step) =>
        step.stepId === event.stepId ? { ...step, leaders: [...step.leaders, event.leader] } : step,
      )
    case 'step.completed':
    case 'step.failed':
      if (event.type === 'step.failed' && event.retryAt !== undefined) return undefined
      return inTurn(state, ({ steps }) => ({ steps: without(steps, event.stepId) }))
    case 'sleep.started':
      return inTurn(state, ({ sleeps }) => ({ sleeps: [...sleeps, { stepId: event.stepId, until: event.until }] }))
    case 'sleep.ended':
      return inTurn(state, ({ sleeps }) => ({ sleeps: without(sleeps, event.stepId) }))
    case 'ask.opened': {
      const { askId, turnId, stepId, name, data, until } = event
      const told = event.fresh ? state.told.filter((said) => said.turnId !== turnId || said.name !== name) : state.told
      return { asks: [...state.asks, { askId, turnId, stepId, name, data, until }], told }
    }
    case 'ask.answered': {
      const asked = state.asks.find(({ askId }) => askId === event.askId)
      const used = event.by ? undefined : state.told.find((t) => t.turnId === event.turnId && t.name === asked?.name)
      return { asks: without(state.asks, event.stepId), told: state.told.filter((told) => told !== used) }
    }
    case 'ask.closed':
      return { asks: without(state.asks, event.stepId) }
  }
  return event satisfies never
}
