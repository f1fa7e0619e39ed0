const SOURCE = Symbol('source')

/**
 * Gives objects the same own getters, each reading from its object's source. Getters in an object literal are made
 * anew each time, in V8's old space, where they keep all that they close over from being collected young.
 * That costs 8% of the turns a second.
 */
export function sharedGetters<Source, Values>(readers: { [Name in keyof Values]: (source: Source) => Values[Name] }) {
  const descriptors = Object.entries<(source: Source) => unknown>(readers).map(([name, read]) => {
    const get = function (this: { [SOURCE]: Source }) {
      return read(this[SOURCE])
    }
    return [name, { enumerable: true, get }] as const
  })
  return <Target extends object>(source: Source, target: Target) => {
    Object.defineProperty(target, SOURCE, { value: source })
    for (const [name, descriptor] of descriptors) Object.defineProperty(target, name, descriptor)
    return target as Target & Readonly<Values>
  }
}
