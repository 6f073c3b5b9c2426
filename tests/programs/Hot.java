// Three quarters of the time is in heavy(), and a quarter in light().
public class Hot {
    static long sink;
    static long heavy(int n) { long s = 0; for (int i = 0; i < n; i++) s += (long) i * i % 7; return s; }
    static long light(int n) { long s = 0; for (int i = 0; i < n; i++) s += (long) i * i % 11; return s; }
    public static void main(String[] args) {
        for (int i = 0; i < 3000; i++) sink += heavy(300000) + light(100000);
        System.out.println(sink);
    }
}
