import { jsonSchema, type Schema } from 'ai'
import { mistake } from './paths.js'

const CHECKS = {
  string: [(value: unknown) => typeof value === 'string', 'a string'],
  boolean: [(value: unknown) => typeof value === 'boolean', 'true or false'],
  integer: [(value: unknown) => Number.isSafeInteger(value) && (value as number) >= 1, 'a whole number, 1 or more'],
} as const

type Fields<Input> = { [Name in keyof Input]-?: readonly [type: keyof typeof CHECKS, description: string] }

/** The SDK checks nothing against a plain JSON schema, and these flat ones are not worth a dependency on zod. */
export function schemaOf<Input>(fields: Fields<Input>, required: (keyof Input & string)[]): Schema<Input> {
  const entries = Object.entries<Fields<Input>[keyof Input]>(fields)
  const properties = Object.fromEntries(entries.map(([name, [type, description]]) => [name, { type, description }]))
  const validate = (given: unknown) => {
    const value: Record<string, unknown> = {}
    for (const [name, [type]] of entries) {
      const field = (Object(given) as Record<string, unknown>)[name]
      // Models often give null for what they leave out.
      if ((field === undefined || field === null) && !(required as string[]).includes(name)) continue
      const [isValid, expected] = CHECKS[type]
      if (!isValid(field)) return { success: false as const, error: mistake(`${name} must be ${expected}.`) }
      value[name] = field
    }
    return { success: true as const, value: value as Input }
  }
  return jsonSchema<Input>({ type: 'object', properties, required, additionalProperties: false }, { validate })
}
