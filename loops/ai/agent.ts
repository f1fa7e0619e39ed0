import {
  type FinishReason,
  type LanguageModelUsage,
  type ModelMessage,
  Output,
  type StepResult,
  stepCountIs,
  type ToolSet,
  type TypedToolCall,
  type TypedToolResult,
} from 'ai'
import { runStep } from '../steps.js'
import { approveForProvider, isToolCall, resultOf, runCalls } from './calls.js'
import { type Context, changed, contextIn } from './context.js'
import { type AgentInput, messagesFor, openCalls } from './conversation.js'
import { type Answer, callModel, MODEL_STEP, type Progress, retryOf } from './model.js'
import { toFinishEvent, toStepResult, totalOf } from './results.js'
import type { AgentSettings, AgentTurn } from './settings.js'
import { endedEarly } from './verdicts.js'

const DEFAULT_STEPS = 20

/** All but `totalUsage` describe the turn's last model call. */
export interface AgentReply<Tools extends ToolSet = ToolSet, Result = string> {
  readonly text: string
  /** What the `output` setting parsed, or else the text. Undefined if the turn ended on a tool call. */
  readonly output: Result | undefined
  readonly toolCalls: TypedToolCall<Tools>[]
  readonly toolResults: TypedToolResult<Tools>[]
  readonly finishReason: FinishReason
  readonly totalUsage: LanguageModelUsage
}

type Step = StepResult<ToolSet>

/** One turn: model calls and their tool calls, until the model has no more to do or `stopWhen` ends it. */
export class AgentRun {
  private readonly steps: Step[] = []
  private readonly tools: ToolSet
  /** What the model and the tools have added in this turn. */
  private readonly added: ModelMessage[] = []
  /** The turn's input, which is kept out of the memory until the model has answered it. */
  private unanswered: ModelMessage[]
  /** Whether an answer has begun, which shows that the provider takes the input. */
  private isAccepted = false
  private context: Context

  constructor(
    private readonly turn: AgentTurn,
    private readonly settings: AgentSettings,
    input: AgentInput,
  ) {
    this.tools = settings.tools ?? {}
    this.context = contextIn(settings)
    this.unanswered = messagesFor(input, turn.memory)
  }

  async run(): Promise<AgentReply<ToolSet, unknown>> {
    try {
      for (let goesOn = true; goesOn; ) {
        const answer = await this.ask()
        goesOn = answer !== undefined && (await this.act(answer))
      }
      return await this.finish()
    } finally {
      // An input that the provider may refuse is not kept: it would be sent again, and refused, in every later turn.
      if (this.turn.signal.aborted && this.isAccepted) this.turn.remember(...this.unanswered)
    }
  }

  private get progress(): Progress {
    return { messages: [...this.turn.memory, ...this.unanswered], steps: [...this.steps], context: this.context }
  }

  /** `stopWhen` may look at a clock or a budget, so it is asked inside the step, which then records no answer. */
  private ask(): Promise<Answer | undefined> {
    const { turn, settings } = this
    const conditions = [settings.stopWhen ?? stepCountIs(DEFAULT_STEPS)].flat()
    const call = async ({ signal }: { signal: AbortSignal }) => {
      const { progress } = this
      const { steps } = progress
      for (const isMet of steps.length > 0 ? conditions : []) if (await isMet({ steps })) return undefined
      return callModel(turn, settings, progress, signal, () => (this.isAccepted = true))
    }
    return runStep(turn, MODEL_STEP, call, { files: false, retry: retryOf(settings) })
  }

  /** Runs an answer's tool calls, and remembers it with their results. Resolves to whether there is more to do. */
  private async act(answer: Answer): Promise<boolean> {
    const { turn, tools, steps, added } = this
    this.context = changed(this.context, answer.context)
    const [outcomes, approvals] = await Promise.all([
      runCalls(turn, tools, answer, () => this.progress),
      approveForProvider(turn, answer),
    ])
    const results = [...outcomes.map(resultOf), ...approvals]
    const messages: ModelMessage[] = []
    if (answer.content.length > 0) messages.push({ role: 'assistant', content: answer.content })
    if (results.length > 0) messages.push({ role: 'tool', content: results })
    turn.remember(...this.unanswered.splice(0), ...messages)
    added.push(...messages)
    turn.signal.throwIfAborted()

    const step = toStepResult(answer, outcomes, {
      tools,
      stepNumber: steps.length,
      context: this.context,
      messages,
      allMessages: [...added],
    })
    steps.push(step)
    await this.notify('onStepFinish', this.settings.onStepEnd ?? this.settings.onStepFinish, step)

    const ownCalls = answer.content.filter((part) => isToolCall(part) && !part.providerExecuted)
    if (outcomes.length < ownCalls.length || (endedEarly(step) && outcomes.length > 0)) return false
    const isDeferred = (name: string) => tools[name]?.type === 'provider' && tools[name].supportsDeferredResults
    return results.length > 0 || openCalls(added).some(({ toolName }) => isDeferred(toolName))
  }

  /** A callback is a step, so that a replay does not call it again. As in the SDK, its failure ends nothing. */
  private async notify<Event>(name: string, callback: ((event: Event) => unknown) | undefined, event: Event) {
    const call = async () => {
      await callback?.(event)
    }
    if (callback) await runStep(this.turn, name, call, { files: false }).catch(() => this.turn.signal.throwIfAborted())
  }

  private async finish(): Promise<AgentReply<ToolSet, unknown>> {
    const { steps, settings } = this
    const last = steps.at(-1) as Step
    const { text, toolCalls, toolResults, finishReason, response, usage } = last
    const totalUsage = totalOf(steps.map((step) => step.usage))
    const hasOutput = finishReason === 'stop' || (finishReason !== 'tool-calls' && text !== '')
    const format = settings.output ?? Output.text()
    const parse = async () =>
      hasOutput ? format.parseCompleteOutput({ text }, { response, usage, finishReason }) : undefined
    const onFinish = settings.onEnd ?? settings.onFinish
    const report = async () => {
      const parsed = settings.output ? { output: await parse().catch(() => undefined) } : {}
      await onFinish?.(toFinishEvent(steps, totalUsage, parsed))
    }
    await this.notify('onFinish', onFinish && report, undefined)
    return { text, output: await parse(), toolCalls, toolResults, finishReason, totalUsage }
  }
}
