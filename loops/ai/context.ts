import { asSchema, type FlexibleSchema, type PrepareStepFunction, type Tool, type ToolSet } from 'ai'
import { copyValue } from '../../index.js'
import { isPlainObject } from '../../options.js'
import { mapValues } from './json.js'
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

/** How a value differs from an earlier one. Only what changed is stored, so the rest may be anything, even a socket. */
export type Change = 'same' | { value: unknown } | { fields: Record<string, Change> }

/** Throws if something new cannot be stored. */
function changeOf(before: unknown, after: unknown, path: string[] = []): Change {
  if (Object.is(before, after)) return 'same'
  if (isPlainObject(before) && isPlainObject(after))
    return { fields: mapValues(after, (value, key) => changeOf(before[key], value, [...path, key])) }
  return { value: copyValue(after, `new ${path.join('.')} from prepareStep`) }
}

export function changed<T>(before: T, change: Change = 'same'): T {
  if (change === 'same') return before
  if ('value' in change) return change.value as T
  return mapValues(change.fields, (field, key) => changed(Object(before)[key], field)) as T
}

type Prepare = PrepareStepFunction<ToolSet>

/** The SDK takes each model call for a first one. So this gives `prepareStep` the turn's context, and notes changes. */
export const preparing =
  (prepareStep: Prepare, context: Context, note: (change: Change) => void): Prepare =>
  async (given) => {
    const prepared = await prepareStep({ ...given, ...context })
    const replaced = contextIn(prepared ?? {})
    const { instructions: _, ...others } = replaced
    // New instructions last for the rest of the turn in SDK 7, which passes `initialInstructions`, but not in SDK 6.
    const lasting = 'initialInstructions' in given ? replaced : others
    if (Object.keys(lasting).length > 0) note(changeOf(context, { ...context, ...lasting }))
    return { ...context, ...prepared, ...replaced }
  }

/** The value that a schema makes of another. Throws if it does not fit. */
export async function parse(schema: FlexibleSchema | undefined, given: unknown): Promise<unknown> {
  const checked = schema && (await asSchema(schema).validate?.(given))
  if (checked?.success === false) throw checked.error
  return checked ? checked.value : given
}

/** What a tool's own functions get of the context. */
export async function contextFor(tool: Tool, name: string, { experimental_context, toolsContext }: Context) {
  const { contextSchema } = tool as { contextSchema?: FlexibleSchema }
  return { experimental_context, context: await parse(contextSchema, toolsContext?.[name]) }
}
