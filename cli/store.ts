import { existsSync, readdirSync, statSync } from 'node:fs'
import type { Command } from 'commander'
import { hasKind } from '../errors.js'
import { defaultLocation, openStore, type Store } from '../index.js'
import type { CommonOptions } from './arguments.js'
import { nameStore, noteWarning } from './output.js'
import { askedToStop, suspendSafely } from './signals.js'

type Work<T> = (store: Store) => Promise<T>

const isEmptyFolder = (path: string) =>
  existsSync(path) && statSync(path).isDirectory() && readdirSync(path).length === 0

async function open(location: string, options: CommonOptions, create: boolean): Promise<Store> {
  suspendSafely()
  const store = await openStore(location, {
    create,
    patience: options.patience,
    signal: askedToStop,
    onWarning: noteWarning,
  })
  if (options.store !== undefined) nameStore(store.location)
  return store
}

async function using<T>(store: Store, work: Work<T>): Promise<T> {
  try {
    return await work(store)
  } finally {
    await store.close()
  }
}

/** For commands that add something: it creates the store if there is none, so check the arguments first. */
export const withAnyStore = async <T>(options: CommonOptions, work: Work<T>) =>
  using(await open(options.store ?? defaultLocation(), options, true), work)

/** For all other commands: it creates nothing. The default location, a server or an empty folder reads as empty. */
export async function withStore<T>(options: CommonOptions, work: Work<T>): Promise<T> {
  const location = options.store ?? defaultLocation()
  const store = await open(location, options, false).catch((error: unknown) => {
    if (!hasKind(error, 'store_not_found')) throw error
    const isDefault = options.store === undefined && !process.env.BELAY_STORE
    if (isDefault || location.includes('://') || isEmptyFolder(location)) return openStore('memory:')
    throw error
  })
  return using(store, work)
}

/** Makes a command's action of a function that takes the store, and then the command's arguments and options. */
export function storeAction<Args extends unknown[]>(run: (store: Store, ...args: Args) => Promise<void>) {
  return function (this: Command, ...args: Args) {
    return withStore(this.opts(), (store) => run(store, ...args))
  }
}
