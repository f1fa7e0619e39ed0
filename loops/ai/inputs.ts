import { asSchema, jsonSchema, type Tool } from 'ai'
import { copyValue } from '../../index.js'

// A tool's schema may transform its input into something that cannot be stored, such as an instance of a class.
// What the model wrote is then recorded instead, and parsed again for the tool.

function isStorable(value: unknown): boolean {
  try {
    copyValue(value)
    return true
  } catch {
    return false
  }
}

/** The tool's schema, which also notes in `written` what each such input was made from. */
export function noting(tool: Tool, written: Map<unknown, unknown>) {
  const schema = asSchema(tool.inputSchema)
  async function validate(value: unknown) {
    const parsed = (await schema.validate?.(value)) ?? { success: true, value }
    if (parsed.success && !isStorable(parsed.value)) written.set(parsed.value, value)
    return parsed
  }
  return jsonSchema(() => schema.jsonSchema, { validate })
}
