import { asSchema, type FlexibleSchema, type PrepareStepFunction, type Tool, type ToolSet } from 'ai'
import type { AgentSettings } from './settings.js'

/** The settings that `prepareStep` can replace for the rest of a turn. SDK 6 has the first, and SDK 7 the others. */
export interface Context {
  readonly experimental_context?: unknown
  readonly runtimeContext?: unknown
  readonly toolsContext?: Readonly<Record<string, unknown>>
  readonly instructions?: AgentSettings['instructions']
}

export function contextIn(settings: object): Context {
  const { experimental_context, runtimeContext, toolsContext, instructions, system } = settings as Context &
    Pick<AgentSettings, 'system'>
  const all = { experimental_context, runtimeContext, toolsContext, instructions: instructions ?? system }
  return Object.fromEntries(Object.entries(all).filter(([, value]) => value !== undefined))
}

type Prepare = PrepareStepFunction<ToolSet>

/** Each model call is the first for the SDK, so this gives `prepareStep` the turn's context, and notes its `changes`. */
export const preparing =
  (prepareStep: Prepare, context: Context, changes: Record<string, unknown>): Prepare =>
  async (given) => {
    const prepared = await prepareStep({ ...given, ...context })
    const replaced = contextIn(prepared ?? {})
    const keepsInstructions = 'initialInstructions' in given
    for (const [name, value] of Object.entries(replaced)) {
      if (value !== context[name as keyof Context] && (keepsInstructions || name !== 'instructions'))
        changes[name] = value
    }
    return { ...context, ...prepared, ...replaced }
  }

/** What a tool's own functions get of the context. */
export async function contextFor(tool: Tool, name: string, { experimental_context, toolsContext }: Context) {
  const { contextSchema } = tool as { contextSchema?: FlexibleSchema }
  const given = toolsContext?.[name]
  const checked = contextSchema && (await asSchema(contextSchema).validate?.(given))
  if (checked?.success === false) throw checked.error
  return { experimental_context, context: checked ? (checked.value as unknown) : given }
}
