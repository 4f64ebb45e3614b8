// Multiplies a random Q4_K matrix by a vector, and compares the result with plain floats.
const [rows, cols] = [256, 1024];

async function run() {
  const { instance } = await WebAssembly.instantiateStreaming(fetch("lowbit_web.wasm"));
  const lowbit = instance.exports;
  // A view must be made afresh each time, because the module's memory moves when it grows.
  const floats = (address, length) => new Float32Array(lowbit.memory.buffer, address, length);
  const random = () => Float32Array.from({ length: cols }, () => Math.random() - 0.5);

  const layer = lowbit.layer_new(rows, cols);
  if (!layer) throw new Error("the columns must be a multiple of 256");
  const weights = Array.from({ length: rows }, random);
  for (const [index, row] of weights.entries()) {
    floats(lowbit.layer_input(layer), cols).set(row);
    lowbit.layer_set_row(layer, index);
  }
  const input = random();
  floats(lowbit.layer_input(layer), cols).set(input);
  const output = floats(lowbit.layer_multiply(layer), rows).slice();
  lowbit.layer_free(layer);

  const exact = weights.map((row) => row.reduce((sum, weight, at) => sum + weight * input[at], 0));
  const error = Math.hypot(...exact.map((value, at) => value - output[at])) / Math.hypot(...exact);
  const tier = lowbit.has_simd() ? "wasm" : "scalar";
  return `On the ${tier} tier, 4-bit weights come within ${Math.ceil(100 * error)}% of floats.`;
}

document.querySelector("output").textContent = await run().catch(String);
