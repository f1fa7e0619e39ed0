import { createRequire } from 'node:module'
import type * as Api from '@opentelemetry/api'
import type { StoredError } from '../events/stored-error.js'
import type { Phase, SessionEvent } from '../events/types.js'

// The API takes longer to load than the rest of Belay, so it is loaded only once an SDK has registered with it.
const REGISTRY = Symbol.for('opentelemetry.js.api.1')
let api: typeof Api | undefined

const instruments = new WeakMap<Api.MeterProvider, ReturnType<typeof makeInstruments>>()

function makeInstruments(meter: Api.Meter) {
  const advice = { explicitBucketBoundaries: [0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 60] }
  return {
    appends: meter.createHistogram('belay.append.duration', { unit: 's', advice }),
    captures: meter.createHistogram('belay.capture.duration', { unit: 's', advice }),
    checkpoints: meter.createCounter('belay.checkpoints', { unit: '{checkpoint}' }),
    live: meter.createUpDownCounter('belay.sessions.live', { unit: '{session}' }),
  }
}

export function telemetryFor(loop: string): Telemetry | undefined {
  if (!(REGISTRY in globalThis)) return undefined
  api ??= createRequire(import.meta.url)('@opentelemetry/api') as typeof Api
  return new Telemetry(api, loop)
}

/** One session's spans and metrics. Spans follow what this owner records, so a replayed step has none. */
export class Telemetry {
  private readonly tracer: Api.Tracer
  private readonly meters: ReturnType<typeof makeInstruments>
  private readonly loop: Api.Attributes
  private readonly starter: Api.Context
  /** Where each queued turn was sent from. */
  private readonly senders = new Map<string, Api.Context>()
  private readonly steps = new Map<number, Api.Span>()
  private readonly turns = new Map<string, Api.Span>()
  private state: { phase: Phase; span: Api.Span } | undefined

  constructor(
    private readonly api: typeof Api,
    loop: string,
  ) {
    const provider = api.metrics.getMeterProvider()
    this.meters = instruments.get(provider) ?? makeInstruments(provider.getMeter('belay'))
    instruments.set(provider, this.meters)
    this.tracer = api.trace.getTracer('belay')
    this.loop = { 'belay.loop': loop }
    this.starter = api.context.active()
  }

  /** Ends the span of the state before. Without `phase`, the session has ended. */
  enter(phase: Phase | undefined, sessionId: string | undefined, error?: StoredError): void {
    const { state } = this
    if (state) this.end(state.span.setAttributes({ 'belay.session.id': sessionId }), error)
    if (state?.phase === 'live' || phase === 'live') this.meters.live.add(phase === 'live' ? 1 : -1, this.loop)
    this.state = phase && { phase, span: this.start(`belay.session.${phase}`, {}, this.starter) }
    if (phase) return
    for (const span of [...this.steps.values(), ...this.turns.values()])
      span.setAttribute('belay.left_open', true).end()
  }

  recorded(event: SessionEvent): void {
    // What a fork's journal opens with was done by its parent.
    if (this.state?.phase === 'checkpointing' && event.type !== 'workspace.checkpointed') return
    switch (event.type) {
      case 'workspace.checkpointed':
        return this.meters.checkpoints.add(1, { ...this.loop, 'belay.cause': event.cause })
      case 'turn.submitted':
        this.senders.set(event.turnId, this.api.context.active())
        return
      case 'turn.started':
        this.turns.set(event.turnId, this.start('belay.turn', idsOf(event), this.senders.get(event.turnId)))
        return
      case 'step.started': {
        const turn = this.turns.get(event.turnId) ?? this.start('belay.turn.resumed', idsOf(event))
        this.turns.set(event.turnId, turn)
        const attributes = { ...idsOf(event), 'belay.step.name': event.name, 'belay.step.attempt': event.attempt }
        const parent = this.api.trace.setSpan(this.api.ROOT_CONTEXT, turn)
        this.steps.set(event.stepId, this.start('belay.step', attributes, parent))
        return
      }
      case 'step.completed':
      case 'step.failed':
        this.end(this.steps.get(event.stepId), event.type === 'step.failed' ? event.error : undefined)
        this.steps.delete(event.stepId)
        return
      case 'turn.completed':
      case 'turn.failed':
        this.senders.delete(event.turnId)
        this.end(this.turns.get(event.turnId), event.type === 'turn.failed' ? event.error : undefined)
        this.turns.delete(event.turnId)
        return
      default:
    }
  }

  /** Runs a step's function with its span active, so that the spans it makes are that span's children. */
  inStep<T>(stepId: number, run: () => T): T {
    const { context, trace } = this.api
    const span = this.steps.get(stepId)
    return span ? context.with(trace.setSpan(context.active(), span), run) : run()
  }

  took(what: 'appends' | 'captures', ms: number): void {
    this.meters[what].record(ms / 1000, this.loop)
  }

  private start(name: string, attributes: Api.Attributes, parent = this.api.ROOT_CONTEXT) {
    return this.tracer.startSpan(name, { attributes: { ...this.loop, ...attributes } }, parent)
  }

  private end(span: Api.Span | undefined, error: StoredError | undefined) {
    if (error) {
      span?.setAttribute('error.type', error.kind ?? error.name)
      span?.setStatus({ code: this.api.SpanStatusCode.ERROR, message: error.message })
    }
    span?.end()
  }
}

const idsOf = ({ sessionId, turnId }: SessionEvent & { turnId: string }) => ({
  'belay.session.id': sessionId,
  'belay.turn.id': turnId,
})
